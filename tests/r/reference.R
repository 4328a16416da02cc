# Writes the R results and files that the tests compare with. Run it from this directory:
#   Rscript reference.R
suppressMessages({library(quantreg); library(splines); library(jsonlite)})
set.seed(1)
n <- 150
t <- seq(0, 1, length.out = 21)
d <- data.frame(age = sample(20:80, n, TRUE), g = factor(sample(c("low", "mid", "high"), n, TRUE), c("low", "mid", "high")),
                w = round(runif(n, 0.5, 3), 2))
d$X <- round(t(apply(matrix(rnorm(n * 21), n), 1, cumsum)) / 3, 3)
trapezoid <- c(0.5, rep(1, 19), 0.5) / 20
d$y <- round(drop(d$X %*% (trapezoid * 4 * sin(2 * pi * t))) + d$age / 50 + as.integer(d$g) + rt(n, 3), 4)
d$count <- rpois(n, exp(d$age / 50))
d$visits <- replace(sample(1:9, n, TRUE), c(3, 77), NA)
write.csv(d, "written.csv")
saveRDS(d, "frame.rds")

d$B <- d$X %*% (trapezoid * splineDesign(c(0, 0, 0, seq(0, 1, length.out = 6), 1, 1, 1), t))
formulas <- list(
  "y ~ age + f(X, argvals=t, k=8, lam=0)" = y ~ age + B,
  "y ~ f(X, argvals=t, k=8, lam=0) - 1" = y ~ B - 1,
  "y ~ g + age + f(X, argvals=t, k=8, lam=0)" = y ~ g + age + B,
  "count ~ g + visits" = count ~ g + visits
)
fits <- list()
for (name in names(formulas)) for (tau in c(0.01, 0.25, 0.5, 0.87, 0.99)) for (weighted in c(FALSE, TRUE)) {
  d$used <- if (weighted) d$w else 1
  unique <- TRUE
  fit <- withCallingHandlers(rq(formulas[[name]], tau, d, weights = used),
                             warning = function(w) { unique <<- FALSE; invokeRestart("muffleWarning") })
  frame <- model.frame(formulas[[name]], d, weights = used)
  kept_weights <- model.weights(frame)
  residuals <- model.response(frame) - drop(model.matrix(formulas[[name]], frame) %*% coef(fit))
  fits[[length(fits) + 1]] <- list(formula = name, tau = tau, weighted = weighted, objective = sum(kept_weights * residuals * (tau - (residuals < 0))),
                                   unique = unique && !grepl("count", name), coefficients = unname(coef(fit)))
}

data(engel)
taus <- c(0.1, 0.25, 0.5, 0.75, 0.9)
equal <- function(formula, taus) anova(rq(formula, taus, engel))$table$pvalue
engel_results <- list(
  taus = taus, coefficients = unname(coef(rq(foodexp ~ income, taus, engel))),
  tests = lapply(list(list("foodexp ~ income", taus), list("foodexp ~ income", c(0.25, 0.5, 0.75)),
                      list("foodexp ~ income", c(0.75, 0.9)), list("log(foodexp) ~ log(income)", c(0.1, 0.25))),
                 function(x) list(formula = x[[1]], taus = x[[2]], pvalue = equal(as.formula(x[[1]]), x[[2]])))
)
write_json(list(quantreg = as.character(packageVersion("quantreg")), fits = fits, engel = engel_results),
           "quantreg.json", digits = 14, auto_unbox = TRUE, pretty = TRUE)
