# Times iNEXT on the ant assemblages, then prints its bands. Run by rarefaction.py.
suppressMessages(library(iNEXT))
ants <- read.csv(commandArgs(trailingOnly = TRUE)[1])
samples <- lapply(split(ants, ~assemblage), function(part) c(part$n_units[1], part$incidence))
set.seed(1)
seconds <- system.time(
  result <- iNEXT(samples, q = c(0, 1, 2), datatype = "incidence_freq", knots = 40, nboot = 50)
)[["elapsed"]]
sized <- result$iNextEst$size_based
covered <- result$iNextEst$coverage_based
cat(jsonlite::toJSON(list(
  seconds = seconds,
  at_size = mean(sized$qD.UCL - sized$qD),
  at_coverage = mean(covered$qD.UCL - covered$qD)
), auto_unbox = TRUE))
