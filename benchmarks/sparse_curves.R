# Reconstruct curves with refund. Unless tau is 0, also fit qgam to the curves from fpca.sc.
suppressMessages({library(refund); library(qgam); library(jsonlite)})
args <- commandArgs(trailingOnly = TRUE)
directory <- args[1]
row_count <- as.integer(args[2])
point_count <- as.integer(args[3])
tau <- as.numeric(args[4])
rows <- matrix(readBin(file.path(directory, "input"), "double", row_count * (point_count + 1)), row_count, byrow = TRUE)
observed <- rows[, -1]
observed[is.nan(observed)] <- NA
grid <- seq(0, 1, length.out = point_count)
output <- list()
for (method in args[-(1:4)]) {
  reconstruct <- get(paste0("fpca.", method))
  # The first call loads packages, so it is not timed.
  if (tau > 0) reconstruct(observed, argvals = grid)
  seconds <- system.time(curves <- reconstruct(observed, argvals = grid)$Yhat)[["elapsed"]]
  writeBin(as.vector(t(curves)), file.path(directory, method))
  beta <- numeric()
  if (method == "sc" && tau > 0) {
    data <- data.frame(y = rows[, 1])
    data$T <- matrix(grid, row_count, point_count, byrow = TRUE)
    data$L <- sweep(curves, 2, c(0.5, rep(1, point_count - 2), 0.5) / (point_count - 1), "*")
    capture.output(fit <- qgam(y ~ s(T, by = L, bs = "bs", k = 20), data = data, qu = tau))
    new <- data.frame(y = grid)
    new$T <- matrix(grid, point_count, point_count, byrow = TRUE)
    new$L <- diag(point_count)
    beta <- as.vector(predict(fit, new, type = "terms"))
  }
  output[[method]] <- list(seconds, beta)
}
write(toJSON(output, digits = 12), file.path(directory, "output.json"))
