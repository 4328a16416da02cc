# Time one peer on a design in a binary file. Prints JSON: the best time, and an answer to compare with.
suppressMessages({library(quantreg); library(jsonlite)})
task <- fromJSON(commandArgs(trailingOnly = TRUE))
columns <- matrix(readBin(task$path, "double", task$n * (task$d + 1)), task$n)
y <- columns[, 1]
Z <- columns[, -1]
rm(columns)
tau <- task$tau
set.seed(1)

loss <- function(coefficients) {
  residuals <- y - Z %*% matrix(coefficients, ncol(Z))
  colSums(residuals * (rep(tau, each = length(y)) - (residuals < 0)))
}
solver <- function(method) {
  if (method %in% c("pfnb", "qfnb")) return(function() get(paste0("rq.fit.", method))(Z, y, tau)$coefficients)
  function() sapply(tau, function(level) rq.fit(Z, y, level, method = method)$coefficients)
}
# Rows whose response is missing are predicted and not fitted.
bind_qgam <- function(formula, data) {
  suppressMessages(library(qgam))
  list(run = function() { capture.output(fit <- qgam(formula, data = data[!is.na(y), ], qu = tau)); fit },
       answer = function(fit) as.vector(predict(fit, data)))
}
if (task$job == "boot") start <- rq.fit(Z, y, tau, method = "fn")$coefficients
job <- switch(task$job,
  solve = list(run = solver(task$method), answer = loss),
  conquer = list(run = function() conquer::conquer(Z[, -1], y, tau)$coeff, answer = loss),
  conquer_intervals = list(run = function() conquer::conquer(Z[, -1], y, tau, ci = "asymptotic")$coeff, answer = loss),
  summary = list(run = function() lapply(tau, function(level) summary(rq(y ~ Z - 1, level, method = task$method), se = "ker")),
                 answer = function(summaries) sapply(summaries, function(s) coef(s)[, 2])),
  boot = list(run = function() boot.rq(Z, y, tau, R = 200, bsmethod = task$method, coef = start), answer = function(b) apply(b$B, 2, sd)),
  sfn = {
    # The first column holds the levels, from 0.
    entries <- list(i = rep(seq_along(y), ncol(Z)), x = c(rep(1, length(y)), Z[, -1]))
    entries$j <- c(Z[, 1] + 1, max(Z[, 1]) + 1 + rep(seq_len(ncol(Z) - 1), each = length(y)))
    design <- as.matrix.csr(new("matrix.coo", ra = entries$x, ja = as.integer(entries$j), ia = entries$i, dimension = c(length(y), as.integer(max(entries$j)))))
    list(run = function() rq.fit.sfn(design, y, tau)$residuals, answer = function(r) sum(r * (tau - (r < 0))))
  },
  crq = {
    # The first column holds the events.
    X <- Z[, -1]
    list(run = function() summary(crq(survival::Surv(y, Z[, 1]) ~ X, method = task$method), taus = c(tau, 0.5)),
         answer = function(summaries) summaries[[1]]$coefficients[, 1])
  },
  qgam_re = bind_qgam(y ~ x + s(g, bs = "re"), data.frame(y = y, g = factor(Z[, 1]), x = Z[, 2])),
  qgam_te = bind_qgam(y ~ te(a, b), data.frame(y = y, a = Z[, 1], b = Z[, 2])),
  qgam = {
    data <- data.frame(y = y)
    data$T <- matrix(seq(0, 1, length.out = ncol(Z)), nrow(Z), ncol(Z), byrow = TRUE)
    data$L <- Z
    bind_qgam(y ~ s(T, by = L, bs = "bs", k = 20), data)
  })

times <- c()
while (length(times) < 1 || (sum(times) < task$budget && length(times) < 50)) {
  began <- Sys.time()
  result <- suppressWarnings(job$run())
  times <- c(times, as.numeric(Sys.time() - began, units = "secs"))
}
cat("\n", toJSON(list(seconds = median(times), answer = job$answer(result)), digits = 14), "\n")
