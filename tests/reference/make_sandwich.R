# Writes sandwich.json. Run from this folder: Rscript make_sandwich.R
# Needs sandwich, car and jsonlite. The data are R's mtcars.
suppressMessages({library(sandwich); library(car)})
m <- lm(mpg ~ wt + hp, mtcars)
joint <- linearHypothesis(m, c("wt = -3", "hp = 0"), white.adjust = "hc3")
tests <- Anova(lm(mpg ~ factor(cyl) * factor(am) + wt, mtcars))

jsonlite::write_json(list(
  versions = sapply(c("sandwich", "car"), function(p) format(packageVersion(p)), simplify = FALSE),
  hac = unname(NeweyWest(m, lag = 3, prewhite = FALSE)),
  cr3 = unname(vcovCL(m, mtcars$carb, type = "HC3", cadjust = FALSE)),
  two_way = unname(vcovCL(m, mtcars[c("carb", "cyl")], type = "HC1", multi0 = FALSE)),
  joint = c(joint$F[2], joint$`Pr(>F)`[2]),
  anova = tests$`F value`[c(1, 2, 4, 3)]
), "sandwich.json", digits = I(15), auto_unbox = TRUE)
