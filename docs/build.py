"""Run the vignettes, and draw the README's figure: `python docs/build.py [OUTPUT_DIRECTORY]`."""

import os
import re
import sys
from pathlib import Path

import jupytext
from nbconvert import MarkdownExporter
from nbconvert.preprocessors import ExecutePreprocessor
from nbconvert.writers import FilesWriter

ROOT = Path(__file__).parents[1]
OUTPUT_DIRECTORY = Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT


def draw_readme_figure():
    scope = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.S)[1], scope)
    figure = scope["result"].plot()
    figure.set_size_inches(5.5, 2.8)
    figure.savefig(OUTPUT_DIRECTORY / "docs" / "beta.png", dpi=90)


def render_vignette(source):
    notebook = jupytext.read(source)
    ExecutePreprocessor(timeout=600, kernel_name="python3", coalesce_streams=True).preprocess(notebook)
    # Only what is printed or drawn is kept: a cell's last value is mostly a matplotlib object.
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.output_type != "execute_result"]
    notebook.metadata.language_info.name = "python"
    resources = {"unique_key": source.stem, "output_files_dir": "figures"}
    text, resources = MarkdownExporter().from_notebook_node(notebook, resources)
    # Code blocks keep their blank lines, which the formatter checks.
    text = re.sub(r"(?s)(```.*?```)|\n{3,}", lambda found: found[1] or "\n\n", re.sub(r" +\n", "\n", text))
    text = text.replace("![png]", "![The figure that this code draws]")
    FilesWriter(build_directory=str(OUTPUT_DIRECTORY / "vignettes")).write(text, resources, source.stem)


(OUTPUT_DIRECTORY / "docs").mkdir(parents=True, exist_ok=True)
draw_readme_figure()
# The notebooks draw inline, whatever backend this process was given.
os.environ.pop("MPLBACKEND", None)
os.environ["TQDM_DISABLE"] = "1"
for path in sorted((ROOT / "vignettes" / "source").glob("*.md")):
    if "FQREG_DATA" in path.read_text(encoding="utf-8") and "FQREG_DATA" not in os.environ:
        print(f"Skipped {path.name}: set FQREG_DATA to the directory of its data.")
    else:
        render_vignette(path)
