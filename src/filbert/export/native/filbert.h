// Scores rows with a model that `filbert export` wrote.
//
// Any number of threads may use one model at once. A call runs on the thread that makes it.
// A call that scores returns 0, or else -1 with the reason in filbert_error(). Its results are then not to be used.
// Text is UTF-8, and ends in a zero. The names and labels that a model gives are good until it is closed.
#ifndef FILBERT_H
#define FILBERT_H

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct filbert_model filbert_model;

// Text if that is set, and otherwise a number. A NaN with no text is missing. True is 1, and false is 0.
typedef struct {
  double number;
  const char *text;
} filbert_cell;

// The NaN for a key that a record lacks. Only a DictVectorizer tells that from a missing value.
#define FILBERT_ABSENT __builtin_nan("0xab5e")

// A row that has fewer reasons than were asked for is padded with "" and 0.
typedef struct {
  const char *name;
  double value;
} filbert_reason;

// Reads the whole file, which may then be moved or replaced. NULL on failure.
filbert_model *filbert_open(const char *path);
// No other call may still be using the model. NULL is allowed.
void filbert_close(filbert_model *model);
// Why this thread's last failed call failed. It is good until the thread's next call.
const char *filbert_error(void);

// A row has a cell for each input, in this order.
int filbert_n_inputs(const filbert_model *model);
// NULL if there is no such place. Inputs that had no names in training go by their numbers.
const char *filbert_input_name(const filbert_model *model, int place);
// -1 if there is no such input. It also knows a name that the training library respelt.
int filbert_input_place(const filbert_model *model, const char *name);
// FILBERT_TEXT is also the kind of a date, and of integer categories that a double cannot hold.
enum { FILBERT_UNREAD, FILBERT_NUMBER, FILBERT_TEXT };
int filbert_input_kind(const filbert_model *model, int place);

// A row's values are a regressor's predictions, or a classifier's probabilities. Where a binary model has only one, it
// is that of the second class.
int filbert_n_values(const filbert_model *model);
// A row has a class for each target. Most classifiers have one, and a regressor has none.
int filbert_n_targets(const filbert_model *model);
// What the training data called a class, as text. NULL if the target has no such class.
const char *filbert_label(const filbert_model *model, int target, int class_index);
// The most that a row can be asked for, which is 0 if the model gives none.
int filbert_most_reasons(const filbert_model *model);

// These fill n_values values, n_targets class indexes, and the k strongest reasons.
int filbert_predict_row(const filbert_model *model, const filbert_cell *cells, double *values);
int filbert_classify_row(const filbert_model *model, const filbert_cell *cells, int *class_indexes);
int filbert_explain_row(const filbert_model *model, const filbert_cell *cells, int k, filbert_reason *reasons);

// The same for each row in turn of a record batch, in Arrow's C data interface. Columns are found by name, or by place
// if the model has no names. The batch and its schema stay the caller's to release.
struct ArrowSchema;
struct ArrowArray;
int filbert_predict_batch(const filbert_model *model, const struct ArrowSchema *schema, const struct ArrowArray *batch,
                          double *values);
int filbert_classify_batch(const filbert_model *model, const struct ArrowSchema *schema, const struct ArrowArray *batch,
                           int *class_indexes);
int filbert_explain_batch(const filbert_model *model, const struct ArrowSchema *schema, const struct ArrowArray *batch,
                          int k, filbert_reason *reasons);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
