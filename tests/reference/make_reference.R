# Writes r.json. Run from this folder: Rscript make_reference.R
# Needs MASS, mgcv, glmnet and jsonlite. The data are R's mtcars and warpbreaks.
suppressMessages({library(MASS); library(mgcv); library(glmnet)})

columns <- c("cyl", "disp", "hp", "drat", "wt", "qsec")
X <- as.matrix(mtcars[columns]); y <- mtcars$mpg; w <- mtcars$carb; one <- rep(1, 32)
squares <- function(X, w) diag(cov.wt(X, w, method = "ML")$cov)
scaled <- function(X, w = rep(1, nrow(X))) diag(squares(X, w), ncol(X))
tight <- gam.control(epsilon = 1e-12, mgcv.tol = 1e-14, newton = list(conv.tol = 1e-9))
from_gam <- function(m, lam = m$sp) list(
  lam = unname(lam), params = unname(coef(m)), edf = sum(m$edf), score = unname(m$gcv.ubre),
  scale = m$sig2, deviance = m$deviance, Vp = unname(m$Vp), Ve = unname(m$Ve))
ridge_gam <- function(y, X, w, lam = -1, ...) {
  m <- gam(y ~ X, weights = w, paraPen = list(X = list(scaled(X, w), sp = lam)), control = tight, ...)
  from_gam(m, if (lam < 0) m$sp else lam)
}
net <- function(...) as.numeric(coef(glmnet(X, y, thresh = 1e-22, maxit = 1e8, ...)))

mass <- lm.ridge(y ~ X, lambda = 3)
engine <- X[, 1:3]; body <- X[, 4:6]
am <- mtcars$am; carb <- mtcars$carb; exposure <- log(mtcars$gear)
factors <- c(1, 2, 0.5, 1, 0, 3)

jsonlite::write_json(list(
  versions = sapply(c("base", "MASS", "mgcv", "glmnet"), function(p) format(packageVersion(p)), simplify = FALSE),
  mass = list(params = unname(coef(mass)), hkb = mass$kHKB, lw = mass$kLW),
  mgcv = list(
    fixed = ridge_gam(y, X, w, 3),
    gcv = ridge_gam(y, X, w),
    reml = ridge_gam(y, X, w, method = "REML"),
    per_term = from_gam(gam(y ~ engine + body, weights = w, method = "REML", control = tight,
      paraPen = list(engine = list(scaled(engine, w)), body = list(scaled(body, w))))),
    binomial = ridge_gam(am, X, w, 2, family = binomial),
    binomial_reml = ridge_gam(as.numeric(carb == 4), X, one, family = binomial, method = "REML"),
    poisson_reml = ridge_gam(carb, X, one, family = poisson, method = "REML", offset = exposure)),
  glmnet = list(
    ridge = net(alpha = 0, lambda = 0.8, weights = w),
    ridge_raw = net(alpha = 0, lambda = 0.8, standardize = FALSE),
    ridge_factors = net(alpha = 0, lambda = 0.8, penalty.factor = factors),
    lasso = net(alpha = 1, lambda = 0.4, weights = w),
    net_factors = net(alpha = 0.6, lambda = 0.4, penalty.factor = factors)),
  poly = list(fitted = unname(unclass(poly(mtcars$hp, 4))[1:5, ]),
              new = unname(predict(poly(mtcars$hp, 4), c(40, 200, 400))[, ]))
), "r.json", digits = I(15), auto_unbox = TRUE)
