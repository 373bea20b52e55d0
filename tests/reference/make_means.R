# Writes means.json. Run from this folder: Rscript make_means.R
# Needs emmeans and jsonlite. The data are R's mtcars and warpbreaks.
suppressMessages(library(emmeans))
columns <- function(found) {
  table <- as.data.frame(summary(found, infer = TRUE))
  unname(as.matrix(table[c(which(names(table) == "SE") + -1:0, ncol(table))]))
}
cars <- transform(mtcars, cyl = factor(cyl), am = factor(am))
linear <- lm(mpg ~ cyl * am + wt, cars)
means <- emmeans(linear, ~ cyl, weights = "proportional")
counts <- glm(breaks ~ wool * tension, poisson, warpbreaks, control = list(epsilon = 1e-14))

jsonlite::write_json(list(
  version = format(packageVersion("emmeans")),
  means = columns(means),
  holm = columns(contrast(means, "revpairwise", adjust = "holm")),
  by = columns(contrast(emmeans(linear, ~ cyl | am), "revpairwise", adjust = "fdr")),
  at = columns(emmeans(linear, ~ wt, at = list(wt = c(2, 4), cyl = "6", am = "1"))),
  slopes = columns(emtrends(lm(mpg ~ am * wt, cars), ~ am, var = "wt")),
  counts = columns(emmeans(regrid(ref_grid(counts)), ~ wool))
), "means.json", digits = I(15), auto_unbox = TRUE)
