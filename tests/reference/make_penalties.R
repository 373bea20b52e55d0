# Writes penalties.json. Run from this folder: Rscript make_penalties.R
# Needs mgcv, glmnet, MASS and jsonlite. The data are R's mtcars and MASS's mcycle.
suppressMessages({library(mgcv); library(glmnet)})
X <- as.matrix(mtcars[c("cyl", "disp", "hp", "drat", "wt", "qsec")]); y <- mtcars$mpg
S <- crossprod(diff(diag(6), differences = 2))
paired <- gam(y ~ X, paraPen = list(X = list(S)), method = "REML")
smooth <- function(method) {
  m <- gam(accel ~ s(times, k = 20, bs = "ps"), data = MASS::mcycle, method = method)
  new <- predict(m, data.frame(times = c(-5, 10, 20, 30, 70)), se.fit = TRUE)
  list(edf = sum(m$edf), fit = as.numeric(new$fit), se = as.numeric(new$se.fit))
}
additive <- gam(mpg ~ s(hp, bs = "ps", k = 6) + s(wt, bs = "ps", k = 6) + s(drat, bs = "ps", k = 6),
                data = mtcars, method = "REML")
limited <- glmnet(X, y, alpha = 0, lambda = 0.8, lower.limits = -1, upper.limits = 0.5,
                  thresh = 1e-22, maxit = 1e8)

jsonlite::write_json(list(
  versions = sapply(c("mgcv", "glmnet"), function(p) format(packageVersion(p)), simplify = FALSE),
  paired = list(lam = unname(paired$sp), params = unname(coef(paired)), se = unname(sqrt(diag(paired$Vp)))),
  gcv = smooth("GCV.Cp"), reml = smooth("REML"),
  additive = unname(summary(additive)$s.table),
  limited = as.numeric(coef(limited))
), "penalties.json", digits = I(15), auto_unbox = TRUE)
