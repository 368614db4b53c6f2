// The Python module, which engines/cpu/native/library.py loads.
#define IMPORTS_NUMPY
#include "module.h"

#define METHOD(name, function, doc) {name, (PyCFunction)(void (*)(void))function, METH_FASTCALL, doc}

static PyMethodDef methods[] = {
    METHOD("features", list_features, "features(): the set of the processor's features that a program may use."),
    METHOD("functions", list_functions, "functions(): the addresses of read_records, find_key, run_plan, run_on_card."),
    METHOD("kernels", list_kernels, "kernels(): {(instruction set, name): (address, parameters)}."),
    METHOD("kernel_function", new_kernel_function,
           "kernel_function(address, parameters): a function that runs the kernel without the GIL."),
    METHOD("run_plan", run_plan_on_arrays,
           "run_plan(plan, scratch, inputs, out, doubts, cursor, block_rows): whether it declines; see program.h."),
    METHOD("run_on_card", run_plan_on_card, "run_on_card(plan, lane, stream, inputs, n_rows, out): see card.h."),
    METHOD("answer_at_once", answer_at_once, "answer_at_once(shortcuts, rows, threshold): an array, or None."),
    METHOD("with_shortcuts", with_shortcuts,
           "with_shortcuts(by_question, get_unseen_counts, ask): as ask(question, rows, base_margin, is_flat), which "
           "it calls unless a shortcut answers. None does for dicts whose unseen cells are being counted."),
    METHOD("fill_slots", fill_key_slots, "fill_slots(keys): see cells.h."),
    METHOD("read_dicts", read_dicts_into_array,
           "read_dicts(schema, names, dicts, out): whether it filled the (readers, rows, columns) doubles."),
    METHOD("read_lists", read_lists, "read_lists(rows, n_rows, width): a float64 matrix, or None; see lists.c."),
    METHOD("read_texts", read_texts_in_lists,
           "read_texts(schema, lists, out): whether it filled each row's readings, from a list or None for each field."),
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "filbert.runtime.libruntime", .m_methods = methods};

__attribute__((visibility("default"))) PyObject *PyInit_libruntime(void) {
  import_array();
  return PyModuleDef_Init(&definition);
}
