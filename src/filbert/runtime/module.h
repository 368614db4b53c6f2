// The functions of the Python module. The table in module.c says what each does.
#pragma once

#include "python_api.h"

MODULE_FUNCTION(answer_at_once);
MODULE_FUNCTION(fill_key_slots);
MODULE_FUNCTION(list_features);
MODULE_FUNCTION(list_functions);
MODULE_FUNCTION(list_kernels);
MODULE_FUNCTION(new_kernel_function);
MODULE_FUNCTION(read_dicts_into_array);
MODULE_FUNCTION(read_lists);
MODULE_FUNCTION(read_texts_in_lists);
MODULE_FUNCTION(run_plan_on_arrays);
MODULE_FUNCTION(run_plan_on_card);
MODULE_FUNCTION(with_shortcuts);
