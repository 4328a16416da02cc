# Writes R's results for formula functions, lags, censoring and surveys. Run it from this directory:
#   Rscript designs.R
suppressMessages({library(quantreg); library(splines); library(survival); library(survey); library(jsonlite)})
set.seed(2)
n <- 1200
d <- data.frame(x = round(runif(n, 0, 10), 3), z = round(rnorm(n), 3), g = sample(c("a", "b", "c"), n, TRUE),
                stratum = rep(1:30, each = 40), unit = rep(1:2, each = 20), w = round(runif(n, 1, 4), 2))
d$y <- round(sin(d$x) + 0.3 * d$x + d$z + rep(rnorm(60, sd = 0.6), each = 20) + rnorm(n), 4)
limit <- round(rnorm(n, 3, 2), 4)
d$time <- pmin(d$y, limit)
d$event <- as.integer(d$y <= limit)
write.csv(d, "designs.csv", row.names = FALSE)

describe <- function(fit) list(coefficients = unname(coef(fit)), aic = as.numeric(AIC(fit)))
formulas <- list(
  "y ~ poly(x, 3) + z" = describe(rq(y ~ poly(x, 3) + z, 0.3, d)),
  "y ~ ns(x, 4) + z" = describe(rq(y ~ ns(x, 4) + z, 0.3, d)),
  "y ~ x + offset(2 * z)" = describe(rq(I(y - 2 * z) ~ x, 0.3, d)),
  "y - 2 * z ~ x" = describe(rq(y - 2 * z ~ x, 0.3, d)),
  "y / w ~ x + z" = describe(rq(y / w ~ x + z, 0.3, d)),
  "y ~ . - g - stratum - unit - time - event" = describe(rq(y ~ . - g - stratum - unit - time - event, 0.3, d))
)
lags <- embed(d$z, 8)
censored <- crq(Surv(time, event) ~ x + z, data = d, method = "Portnoy")
design <- as.svrepdesign(svydesign(~unit, strata = ~stratum, weights = ~w, data = d, nest = TRUE), type = "Fay", fay.rho = 0.3)
replicated <- withReplicates(design, function(weights, data) coef(rq(y ~ x + z, 0.5, data, weights = weights)))
write_json(list(
  formulas = formulas,
  subset = describe(rq(y ~ x + z, 0.3, d, subset = x > 4 & g != "a")),
  lag = unname(coef(rq(d$y[-(1:7)] ~ lags, 0.3))),
  censored = unname(t(coef(censored, c(0.1, 0.25, 0.5, 0.75)))),
  survey = list(coefficients = unname(coef(replicated)), se = unname(SE(replicated)))
), "designs.json", digits = 14, auto_unbox = TRUE, pretty = TRUE)
