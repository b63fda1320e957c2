/* The Python function that runs a model. bridge.c.j2 puts the model and these before it:
 *
 *     BRIDGE_HEADER_WORDS        the size of a Python object's header, in pointers
 *     BRIDGE_RESULTS             how many arrays a run fills
 *     BRIDGE_SIZES               how many sizes the inputs give
 *     bridge_shapes[]            each input's rank and then its axes; -1 for a dynamic one
 *     bridge_find_sizes(shapes, sizes)  takes the sizes from the inputs' shapes; 0 if they disagree
 *     bridge_result_shape(result, sizes, shape)  gives the rank, up to BRIDGE_MAX_RANK; 0 if fixed
 *     bridge_run(m, data, sizes) calls net_run with the inputs' and the results' data
 *
 * It is written against the stable ABIs of CPython and NumPy, and so needs neither's headers.
 */

typedef struct {
    void *header[BRIDGE_HEADER_WORDS - 1];
    const void *type;
} Object;

typedef struct {
    Object object;
    void *data;
    int rank;
    const intptr_t *shape, *strides;
    Object *base, *dtype;
    int flags;
} Array;

typedef struct {
    const char *name;
    Object *(*function)(Object *self, Object *argument);
    int flags;
    const char *doc;
} Method;

enum { ONE_ARGUMENT = 0x8, EQUAL = 2, CONTIGUOUS_AND_ALIGNED = 0x101 };

#define PYTHON_FUNCTIONS(X) \
    X(Object *, PyCFunction_NewEx, (Method *, Object *, Object *)) \
    X(Object *, PyDict_GetItem, (Object *, Object *)) \
    X(Object *, PyDict_New, (void)) \
    X(int, PyDict_SetItem, (Object *, Object *, Object *)) \
    X(intptr_t, PyDict_Size, (Object *)) \
    X(int, PyErr_CheckSignals, (void)) \
    X(void, PyErr_Fetch, (Object **, Object **, Object **)) \
    X(void, PyErr_Restore, (Object *, Object *, Object *)) \
    X(void, PyEval_RestoreThread, (void *)) \
    X(void *, PyEval_SaveThread, (void)) \
    X(int, PyGILState_Ensure, (void)) \
    X(void, PyGILState_Release, (int)) \
    X(Object *, PyLong_FromLongLong, (long long)) \
    X(Object *, PyObject_CallFunctionObjArgs, (Object *, ...)) \
    X(Object *, PyObject_CallNoArgs, (Object *)) \
    X(int, PyObject_RichCompareBool, (Object *, Object *, int)) \
    X(unsigned long, PyThread_get_thread_ident, (void)) \
    X(Object *, PyTuple_GetItem, (Object *, intptr_t)) \
    X(Object *, PyTuple_New, (intptr_t)) \
    X(int, PyTuple_SetItem, (Object *, intptr_t, Object *)) \
    X(void, Py_DecRef, (Object *)) \
    X(void, Py_IncRef, (Object *))

#define DECLARE(result, name, parameters) static result (*name) parameters;
PYTHON_FUNCTIONS(DECLARE)
static const void *PyDict_Type;

/* A runner's context is a tuple of these, then a name and a dtype for each input, then a key and a
 * function that makes the array for each result. That takes the shape, unless it is fixed. */
enum { INSTANCE, ACQUIRE, RELEASE, PAIRS };
enum { TENSORS = NET_INPUTS + BRIDGE_RESULTS };

static Object *bridge_pair(Object *context, int tensor, int member)
{
    return PyTuple_GetItem(context, PAIRS + 2 * tensor + member);
}

/* Whether the model can read the array as it is, apart from its dynamic axes. */
static int bridge_fits(const Array *array, Object *dtype, const int64_t *shape)
{
    if ((array->flags & CONTIGUOUS_AND_ALIGNED) != CONTIGUOUS_AND_ALIGNED) return 0;
    if (array->rank != *shape++) return 0;
    for (int axis = 0; axis < array->rank; axis++) {
        if (shape[axis] >= 0 && array->shape[axis] != shape[axis]) return 0;
    }
    return PyObject_RichCompareBool(array->dtype, dtype, EQUAL) == 1;
}

/* Takes a reference to each input that fits, and says whether all did. */
static int bridge_take_inputs(Object *context, Object *inputs, Object **arrays, int64_t *sizes)
{
    const void *ndarray = PyTuple_GetItem(context, INSTANCE)->type;
    const int64_t *shape = bridge_shapes;
    const intptr_t *given[NET_INPUTS + 1] = {NULL};
    if (inputs->type != PyDict_Type || PyDict_Size(inputs) != NET_INPUTS) return 0;
    for (int i = 0; i < NET_INPUTS; i++, shape += 1 + *shape) {
        Object *x = PyDict_GetItem(inputs, bridge_pair(context, i, 0));
        if (!x || x->type != ndarray) return 0;
        Py_IncRef(arrays[i] = x);
        if (!bridge_fits((Array *)x, bridge_pair(context, i, 1), shape)) return 0;
        given[i] = ((Array *)x)->shape;
    }
    return bridge_find_sizes(given, sizes);
}

/* Calls a Python function and drops its result. Returns 0 if it raised an exception. */
static int bridge_call_for_effect(Object *function)
{
    Object *result = PyObject_CallNoArgs(function);
    Py_DecRef(result);
    return result != NULL;
}

static int bridge_handle_signals(void)
{
    const int state = PyGILState_Ensure(), failed = PyErr_CheckSignals() != 0;
    PyGILState_Release(state);
    return failed;
}

#ifdef NET_STEP_HOOKS
static unsigned long bridge_thread(void) { return PyThread_get_thread_ident(); }
#endif

/* Releases the runner's lock, and keeps pending the exception that a signal handler raised. */
static Object *bridge_reraise(Object *context)
{
    Object *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    bridge_call_for_effect(PyTuple_GetItem(context, RELEASE));
    PyErr_Restore(type, value, traceback);
    return NULL;
}

static Object *bridge_new_result(Object *make, int result, const int64_t *sizes)
{
    int64_t lengths[BRIDGE_MAX_RANK + 1];
    const int rank = bridge_result_shape(result, sizes, lengths);
    if (!rank) return PyObject_CallNoArgs(make);
    Object *shape = PyTuple_New(rank), *length = shape;
    for (int axis = 0; length && axis < rank; axis++) {
        if ((length = PyLong_FromLongLong(lengths[axis]))) PyTuple_SetItem(shape, axis, length);
    }
    Object *array = length ? PyObject_CallFunctionObjArgs(make, shape, NULL) : NULL;
    Py_DecRef(shape);
    return array;
}

static Object *bridge_run_on(Object *context, Object **arrays, const int64_t *sizes)
{
    net_model *m = (net_model *)((Array *)PyTuple_GetItem(context, INSTANCE))->data;
    void *data[TENSORS + 1];
    for (int i = 0; i < TENSORS; i++) {
        if (i >= NET_INPUTS) arrays[i] = bridge_new_result(bridge_pair(context, i, 1), i - NET_INPUTS, sizes);
        if (!arrays[i]) return NULL;
        data[i] = ((Array *)arrays[i])->data;
    }

    if (!bridge_call_for_effect(PyTuple_GetItem(context, ACQUIRE))) return NULL;
    void *thread = PyEval_SaveThread();
    const net_status status = bridge_run(m, data, sizes);
    PyEval_RestoreThread(thread);
    if ((int)status == BRIDGE_INTERRUPTED) return bridge_reraise(context);
    if (!bridge_call_for_effect(PyTuple_GetItem(context, RELEASE))) return NULL;
    if (status != NET_OK) return PyLong_FromLongLong(status);

    Object *results = PyDict_New();
    for (int i = NET_INPUTS; results && i < TENSORS; i++) {
        if (PyDict_SetItem(results, bridge_pair(context, i, 0), arrays[i]) != 0) {
            Py_DecRef(results);
            results = NULL;
        }
    }
    return results;
}

/* Returns a dict of results, or a status: NET_BAD_ARGUMENT if any input would need converting. */
static Object *bridge_call(Object *context, Object *inputs)
{
    Object *arrays[TENSORS + 1] = {NULL};
    int64_t sizes[BRIDGE_SIZES + 1] = {0};
    const int taken = bridge_take_inputs(context, inputs, arrays, sizes);
    Object *result =
        taken ? bridge_run_on(context, arrays, sizes) : PyLong_FromLongLong(NET_BAD_ARGUMENT);
    for (int i = 0; i < TENSORS; i++) Py_DecRef(arrays[i]);
    return result;
}

/* Makes `bridge_call` a Python function bound to a context. `look_up` resolves CPython's symbols. */
NET_API Object *bridge_function(void *(*look_up)(const char *name), Object *context)
{
    static Method method = {"call", bridge_call, ONE_ARGUMENT, NULL};
#define LOOK_UP(result, name, parameters) name = (result(*) parameters)look_up(#name);
    PYTHON_FUNCTIONS(LOOK_UP)
    PyDict_Type = look_up("PyDict_Type");
    return PyCFunction_NewEx(&method, context, NULL);
}
