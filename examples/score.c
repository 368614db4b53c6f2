// Scores one row with an exported model. Inputs that are left out are missing.
//
//   cc score.c -I FOLDER -L FOLDER -lfilbert -Wl,-rpath,FOLDER -o score
//   ./score FOLDER/model.filbert income 52000 state CA
#include <stdio.h>
#include <stdlib.h>

#include "filbert.h"

static void check(int is_wrong, const char *message, const char *detail) {
  if (!is_wrong) return;
  fprintf(stderr, "%s%s\n", message, detail);
  exit(1);
}

int main(int argc, char **argv) {
  check(argc % 2, "usage: score MODEL [NAME VALUE]...", "");
  filbert_model *model = filbert_open(argv[1]);
  check(!model, filbert_error(), "");

  filbert_cell cells[filbert_n_inputs(model)];
  for (int place = 0; place < filbert_n_inputs(model); ++place) cells[place] = (filbert_cell){FILBERT_ABSENT, NULL};
  for (int at = 2; at < argc; at += 2) {
    int place = filbert_input_place(model, argv[at]);
    check(place < 0, "the model has no input ", argv[at]);
    char *text = argv[at + 1], *rest;
    cells[place].number = strtod(text, &rest);
    if (*rest || rest == text || filbert_input_kind(model, place) == FILBERT_TEXT) cells[place].text = text;
  }

  double values[filbert_n_values(model)];
  int failed = filbert_predict_row(model, cells, values);
  check(failed, filbert_error(), "");
  for (int at = 0; at < filbert_n_values(model); ++at) printf("value %.17g\n", values[at]);

  int class_index;
  if (filbert_n_targets(model) == 1 && !filbert_classify_row(model, cells, &class_index)) {
    printf("label %s\n", filbert_label(model, 0, class_index));
  }

  filbert_reason reasons[3];
  if (filbert_most_reasons(model) >= 3 && !filbert_explain_row(model, cells, 3, reasons)) {
    for (int at = 0; at < 3 && *reasons[at].name; ++at) {
      printf("reason %.17g %s\n", reasons[at].value, reasons[at].name);
    }
  }
  filbert_close(model);
}
