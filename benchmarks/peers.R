# C5.0 and rpart on one split of a table. Needs the R packages C50, rpart, nanoparquet and jsonlite.
#
#     Rscript peers.R LEARNER TRAIN.parquet TEST.parquet REPEATS
#
# The class is the last column. Prints JSON: for each tree, its name, leaves and held-out accuracy.
# The seconds are those of the learner alone, without reading the file.

arguments <- commandArgs(trailingOnly = TRUE)
tables <- lapply(arguments[2:3], function(path) as.data.frame(nanoparquet::read_parquet(path)))
table <- do.call(rbind, tables)
names(table) <- c(paste0("x", seq_len(ncol(table) - 1)), "y")
# Names and levels are replaced by plain ones, because C5.0 writes them to its own text format.
encode_factor <- function(values) factor(as.integer(factor(values)))
table[] <- lapply(table, function(values) if (is.numeric(values)) values else encode_factor(values))
table$y <- encode_factor(table$y)
table <- Filter(function(values) length(unique(values)) > 1, table)  # C5.0 fails on a constant
training_rows <- seq_len(nrow(tables[[1]]))
train <- table[training_rows, ]
test <- table[-training_rows, ]
compute_accuracy <- function(model) mean(predict(model, test, type = "class") == test$y)

if (arguments[1] == "C5.0") {
  invisible(loadNamespace("C50"))
  seconds <- Inf
  for (run in seq_len(as.integer(arguments[4]))) {
    timing <- system.time(model <- C50::C5.0(train[-ncol(train)], train$y))
    seconds <- min(seconds, timing[["elapsed"]])
  }
  trees <- list(C5.0 = list(seconds = seconds, leaves = model$size, accuracy = compute_accuracy(model)))
} else {
  set.seed(0)
  full_tree <- rpart::rpart(y ~ ., train, cp = 0, minsplit = 5, xval = 10)
  cp_table <- as.data.frame(full_tree$cptable)
  evaluate_pruned <- function(step) {
    model <- rpart::prune(full_tree, cp = cp_table$CP[step] * (1 + 1e-9))
    list(leaves = cp_table$nsplit[step] + 1, accuracy = compute_accuracy(model))
  }
  trees <- list(cv = evaluate_pruned(which.min(cp_table$xerror)))
  for (max_leaves in c(8, 16, 32)) {
    step <- max(which(cp_table$nsplit < max_leaves))
    trees[[as.character(max_leaves)]] <- evaluate_pruned(step)
  }
}
cat(jsonlite::toJSON(trees, auto_unbox = TRUE, digits = 8))
