# Fit qgam to each data set in a binary file, and write the estimates and standard errors of
# that data set's linear functionals of beta.
suppressMessages(library(qgam))
args <- commandArgs(trailingOnly = TRUE)
input <- file(args[1], "rb")
output <- file(args[2], "wb")
tau <- as.numeric(args[3])
run_count <- as.integer(args[4])
row_count <- as.integer(args[5])
functional_count <- as.integer(args[6])
point_count <- as.integer(args[7])
basis_size <- min(40, point_count)
grid <- seq(0, 1, length.out = point_count)
read_matrix <- function(rows, columns) matrix(readBin(input, "double", rows * columns), rows, byrow = TRUE)
build_frame <- function(age, weighted_curves) {
  data <- data.frame(age = age)
  data$T <- matrix(grid, length(age), point_count, byrow = TRUE)
  data$L <- weighted_curves
  data
}

for (run in seq_len(run_count)) {
  rows <- read_matrix(row_count, point_count + 2)
  functionals <- read_matrix(functional_count, point_count)
  data <- build_frame(rows[, 2], rows[, -(1:2)])
  data$y <- rows[, 1]
  result <- tryCatch({
    capture.output(
      fit <- suppressWarnings(qgam(y ~ age + s(T, by = L, bs = "bs", k = basis_size), data = data, qu = tau))
    )
    design <- predict(fit, build_frame(rep(0, functional_count), functionals), type = "lpmatrix")
    design[, 1] <- 0
    c(design %*% coef(fit), sqrt(rowSums((design %*% vcov(fit)) * design)))
  }, error = function(e) rep(NaN, 2 * functional_count))
  writeBin(result, output)
}
close(output)
