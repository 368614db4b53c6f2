// It links to nothing of CUDA's: Python finds the driver's functions, and CuPy has compiled the kernels.
#include "arrays.h"

#include <string.h>

#include "card.h"
#include "module.h"
#include "steps.h"

// In the order of FUNCTIONS in `card_plans.py`. Each gives 0 for success.
typedef struct {
  int (*get_context)(void **context);
  int (*set_context)(void *context);
  int (*launch)(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                unsigned block_z, unsigned shared_bytes, void *stream, void **arguments, void **extra);
  int (*copy)(uint64_t target, uint64_t source, size_t n_bytes, void *stream);
  int (*synchronize)(void *stream);
} Driver;

// As in `kernels/batch.cu`, with names for only what differs from call to call.
typedef struct {
  void *rows, *base_margin, *out, *scratch, *tickets, *near_ties;
  int64_t n_rows, first_group, form, layout[7];
  double sign, sides[2];
  int64_t rest_of_rule[8];
} Batch;

// A kernel and its `LaunchConfig`.
typedef struct {
  void *function;
  int64_t threads, tile_rows, parts, groups_per_tile, groups_per_launch, shared_bytes, group_scratch;
  double input_reads;
  Batch batch;
} Launch;

enum { N_BATCH_SIZES = 21, ALIGNMENT = 256 };

typedef struct {
  void *tables;  // the kernel's first argument
  const Launch *launches;  // for up to 1, 2, 4... rows
  Place out, rows, base_margin;  // all NOWHERE for the kernel that takes steps
  int64_t takes_sides;  // from the last input, which is then a threshold
} CardStage;

struct CardPlan {
  Driver driver;
  void *context;
  const CardStage *stages;
  const Matrix *inputs;  // only their strides, which are 0 for one that nothing reads
  int64_t n_stages, n_inputs;
  int64_t value_row_bytes, out_row_bytes, out_cell_bytes, has_flags;
  int64_t most_rows, most_staged_bytes, in_place_bytes;
};

// Whatever the kernels cannot use where it lies is staged, at the same offset in pinned memory and in its mirror.
typedef struct {
  const CardPlan *plan;
  Lane *lane;
  void *stream;
  int64_t batch_size;  // the place among a stage's launches
  int64_t inputs_at, out_at, staged_bytes, value_bytes, scratch_bytes;
  bool reads_pinned, writes_pinned;
  CardBlock block;
} Call;

static int64_t aligned(int64_t n_bytes) { return (n_bytes + ALIGNMENT - 1) & -ALIGNMENT; }

static int64_t least(int64_t x, int64_t y) { return x < y ? x : y; }

// A tensor may start anywhere in a client's region, and one misaligned load would end the CUDA context.
static bool is_in_place(Parts parts, int64_t cell_bytes) {
  return parts.n_spans == 1 && parts.spans->place == ON_THIS_CARD && !((int64_t)parts.spans->data % cell_bytes);
}

static int64_t count_bytes(Parts parts) {
  int64_t n_bytes = 0;
  while (parts.n_spans--) n_bytes += parts.spans[parts.n_spans].n_bytes;
  return n_bytes;
}

// The members of a wrapper often read one matrix.
static bool is_repeated(const CardPlan *plan, const Parts *inputs, int64_t at) {
  return at && inputs[at].spans == inputs[at - 1].spans && plan->inputs[at - 1].row_stride;
}

static int64_t count_groups(const Launch *launch, int64_t n_rows) {
  return (n_rows + launch->tile_rows - 1) / launch->tile_rows * launch->groups_per_tile;
}

static void lay_out(Call *call, const Parts *inputs, int64_t n_rows, Parts out) {
  const CardPlan *plan = call->plan;
  call->batch_size = n_rows > 1 ? least(64 - __builtin_clzll((uint64_t)n_rows - 1), N_BATCH_SIZES - 1) : 0;
  call->out_at = call->inputs_at = plan->has_flags ? aligned(1 + n_rows) : 0;
  int64_t host_bytes = 0, kernel_bytes = 0;
  for (int64_t at = 0; at < plan->n_inputs; ++at) {
    const Matrix *input = plan->inputs + at;
    if (!input->row_stride || is_repeated(plan, inputs, at) || is_in_place(inputs[at], input->column_stride)) continue;
    call->out_at += aligned(count_bytes(inputs[at]));
    if (inputs[at].spans->place == IN_HOST_MEMORY) host_bytes += aligned(count_bytes(inputs[at]));
  }
  double input_reads = 0;
  for (const CardStage *stage = plan->stages; stage < plan->stages + plan->n_stages; ++stage) {
    const Launch *launch = stage->launches + call->batch_size;
    int64_t own_bytes = least(count_groups(launch, n_rows), launch->groups_per_launch) * launch->group_scratch;
    if (own_bytes > kernel_bytes) kernel_bytes = own_bytes;
    input_reads += launch->input_reads;
  }
  const int64_t out_bytes = is_in_place(out, plan->out_cell_bytes) ? 0 : n_rows * plan->out_row_bytes;
  call->reads_pinned = (double)host_bytes * input_reads <= (double)plan->in_place_bytes;
  call->writes_pinned = out_bytes <= plan->in_place_bytes && out.spans->place == IN_HOST_MEMORY;
  call->staged_bytes = call->out_at + out_bytes;
  call->value_bytes = aligned(n_rows * plan->value_row_bytes);
  call->scratch_bytes = call->value_bytes + kernel_bytes;
}

static bool has_room(const Call *call) {
  return call->scratch_bytes <= call->lane->scratch_bytes && call->staged_bytes <= call->lane->staged_bytes;
}

static bool copy(const Call *call, char *target, const char *source, int64_t n_bytes) {
  return !call->plan->driver.copy((uint64_t)target, (uint64_t)source, (size_t)n_bytes, call->stream);
}

static bool bring_inputs(Call *call, const Parts *inputs) {
  const Lane *lane = call->lane;
  for (int64_t at = 0, start = call->inputs_at; at < call->plan->n_inputs; ++at) {
    Matrix *matrix = call->block.inputs + at;
    const Span *spans = inputs[at].spans;
    if (!(*matrix = call->plan->inputs[at]).row_stride) continue;
    if (is_repeated(call->plan, inputs, at)) {
      *matrix = matrix[-1];
    } else if (is_in_place(inputs[at], matrix->column_stride)) {
      matrix->data = spans->data;
    } else {
      const bool is_on_host = spans->place == IN_HOST_MEMORY;
      int64_t n_bytes = 0;
      for (const Span *span = spans; span < spans + inputs[at].n_spans; n_bytes += span++->n_bytes) {
        if (is_on_host) memcpy(lane->pinned + start + n_bytes, span->data, (size_t)span->n_bytes);
        if (!is_on_host && !copy(call, lane->mirror + start + n_bytes, span->data, span->n_bytes)) return false;
      }
      if (is_on_host && !call->reads_pinned && !copy(call, lane->mirror + start, lane->pinned + start, n_bytes)) {
        return false;
      }
      matrix->data = (is_on_host && call->reads_pinned ? lane->pinned : lane->mirror) + start;
      if (n_bytes == matrix->row_stride) matrix->row_stride = 0;
      start += aligned(n_bytes);
    }
  }
  return true;
}

// The driver copies a launch's arguments, so they can be overwritten at once.
static bool launch_stage(Call *call, const CardStage *stage, const Parts *inputs) {
  const Launch *launch = stage->launches + call->batch_size;
  CardBlock *own = &call->block;
  const Block block = {.values = own->values, .out = own->out, .inputs = own->inputs, .n = own->n_rows};
  Batch batch = launch->batch;
  batch.rows = find(&block, &stage->rows).data, batch.base_margin = find(&block, &stage->base_margin).data;
  batch.out = find(&block, &stage->out).data, batch.n_rows = own->n_rows, batch.near_ties = own->flags;
  batch.scratch = call->lane->scratch + call->value_bytes, batch.tickets = call->lane->tickets;
  if (stage->takes_sides) memcpy(batch.sides, inputs[call->plan->n_inputs - 1].spans->data + 8, sizeof batch.sides);
  own->tile_rows = launch->tile_rows;
  void *arguments[] = {stage->tables, stage->out.space == NOWHERE ? (void *)own : (void *)&batch};
  const int64_t n_groups = count_groups(launch, own->n_rows);
  for (batch.first_group = 0; batch.first_group < n_groups; batch.first_group += launch->groups_per_launch) {
    const unsigned groups = (unsigned)least(launch->groups_per_launch, n_groups - batch.first_group);
    if (call->plan->driver.launch(launch->function, groups, (unsigned)launch->parts, 1, (unsigned)launch->threads, 1, 1,
                                  (unsigned)launch->shared_bytes, call->stream, arguments, NULL)) {
      return false;
    }
  }
  return true;
}

static bool enqueue_all(Call *call, const Parts *inputs, Parts out) {
  const CardPlan *plan = call->plan;
  const Lane *lane = call->lane;
  const bool is_staged = !is_in_place(out, plan->out_cell_bytes);
  call->block.values = lane->scratch, call->block.flags = (uint8_t *)lane->pinned;
  call->block.out = is_staged ? (call->writes_pinned ? lane->pinned : lane->mirror) + call->out_at : out.spans->data;
  if (plan->has_flags) memset(lane->pinned, 0, (size_t)call->inputs_at);
  bool is_queued = bring_inputs(call, inputs);
  for (const CardStage *stage = plan->stages; is_queued && stage < plan->stages + plan->n_stages; ++stage) {
    is_queued = launch_stage(call, stage, inputs);
  }
  for (int64_t at = 0, start = 0; is_queued && is_staged && at < out.n_spans; start += out.spans[at++].n_bytes) {
    char *target = out.spans[at].place == IN_HOST_MEMORY ? lane->pinned + call->out_at + start : out.spans[at].data;
    const char *source = call->block.out + start;
    is_queued = target == source || copy(call, target, source, out.spans[at].n_bytes);
  }
  return is_queued;
}

int64_t run_on_card(const CardPlan *plan, Lane *lane, void *stream, const Parts *inputs, int64_t n_rows, Parts out) {
  if (n_rows < 1 || n_rows > plan->most_rows) return DECLINED;
  Call call = {.plan = plan, .lane = lane, .stream = stream, .block.n_rows = n_rows};
  lay_out(&call, inputs, n_rows, out);
  void *before;
  if (call.staged_bytes > plan->most_staged_bytes || plan->driver.get_context(&before)) return DECLINED;
  if (before != plan->context && plan->driver.set_context(plan->context)) return DECLINED;
  if (!has_room(&call)) lane->reserve(lane->owner, call.scratch_bytes, call.staged_bytes);
  bool is_done = has_room(&call) && enqueue_all(&call, inputs, out);
  // Even after a failure: the rows' owner may reuse them once the call returns.
  is_done &= !plan->driver.synchronize(stream);
  if (before != plan->context) plan->driver.set_context(before);
  if (!is_done) return DECLINED;
  const char *answer = lane->pinned + call.out_at;
  for (const Span *span = out.spans; span < out.spans + out.n_spans; answer += span++->n_bytes) {
    if (span->place == IN_HOST_MEMORY) memcpy(span->data, answer, (size_t)span->n_bytes);
  }
  return plan->has_flags && *lane->pinned ? DOUBTFUL : ANSWERED;
}

// Of a contiguous array on the host, or of an address on the card.
static bool read_span(PyObject *object, int64_t n_bytes, Span *span) {
  if (!PyArray_Check(object)) {
    int64_t address;
    const bool is_read = read_integer(object, &address);
    return *span = (Span){(char *)address, n_bytes, ON_THIS_CARD}, is_read;
  }
  PyArrayObject *array = (PyArrayObject *)object;
  return *span = (Span){PyArray_DATA(array), least(n_bytes, PyArray_NBYTES(array)), IN_HOST_MEMORY}, true;
}

MODULE_FUNCTION(run_plan_on_card) {
  int64_t address, lane, stream, n_rows;
  if (!has_arguments(count, 6) || !read_integer(arguments[0], &address) || !read_integer(arguments[1], &lane) ||
      !read_integer(arguments[2], &stream) || !read_integer(arguments[4], &n_rows)) {
    return NULL;
  }
  const CardPlan *plan = (const CardPlan *)address;
  Span out, spans[MOST_CARD_INPUTS];
  Parts inputs[MOST_CARD_INPUTS];
  PyObject *last = NULL;
  for (int64_t at = 0; at < plan->n_inputs; ++at) {
    PyObject *object = PyTuple_GetItem(arguments[3], at);
    if (!object || !read_span(object, n_rows * plan->inputs[at].row_stride, spans + at)) return NULL;
    inputs[at] = object == last && spans[at].n_bytes == spans[at - 1].n_bytes ? inputs[at - 1] : (Parts){spans + at, 1};
    last = object;
  }
  if (!read_span(arguments[5], n_rows * plan->out_row_bytes, &out)) return NULL;
  PyThreadState *thread = PyEval_SaveThread();
  int64_t status = run_on_card(plan, (Lane *)lane, (void *)stream, inputs, n_rows, (Parts){&out, 1});
  PyEval_RestoreThread(thread);
  return PyLong_FromLongLong(status);
}
