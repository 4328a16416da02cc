"""Do a year's sea temperatures off Peru foretell the next January to March?"""

from statsmodels.datasets import elnino

import fqreg

sea = elnino.load_pandas().data.drop(columns="YEAR").to_numpy()  # 61 years by 12 months
data = {"next_summer": sea[1:, :3].mean(axis=1), "temperature": sea[:-1], "month": range(1, 13)}

result = fqreg.fqr("next_summer ~ f(temperature, argvals=month)", data, tau=0.5).fit()
print(result.summary())
result.plot().savefig("beta.png", dpi=120)
