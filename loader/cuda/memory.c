/* The helpers for memory, copies, waiting and timing. */
#include "state.h"

fp4_status fp4_cuda_alloc(fp4_device *device, size_t bytes, void **memory, fp4_error *error) {
  const fp4_cuda_state *state = fp4_cuda_state_of(device);
  bool pushed = false;
  fp4_status status = fp4_cuda_enter(state, &pushed, error);
  if (status)
    return status;
  const int result = state->driver.alloc(memory, bytes);
  if (result) {
    char doing[64];
    fp4_format(doing, sizeof doing, "allocate %zu bytes", bytes);
    status = fp4_cuda_fail(&state->driver, result, doing, error);
  }
  return fp4_cuda_leave(state, pushed, status);
}

fp4_status fp4_cuda_call_in_context(const fp4_cuda_state *state, int (*function)(void *), void *argument,
                                    const char *doing, fp4_error *error) {
  bool pushed = false;
  const fp4_status status = fp4_cuda_enter(state, &pushed, error);
  if (status)
    return status;
  return fp4_cuda_leave(state, pushed, fp4_cuda_check(&state->driver, function(argument), doing, error));
}

fp4_status fp4_cuda_free(fp4_device *device, void *memory, fp4_error *error) {
  const fp4_cuda_state *state = fp4_cuda_state_of(device);
  return fp4_cuda_call_in_context(state, state->driver.free, memory, "free memory", error);
}

fp4_status fp4_cuda_wait(fp4_device *device, void *stream, fp4_error *error) {
  const fp4_cuda_state *state = fp4_cuda_state_of(device);
  return fp4_cuda_call_in_context(state, state->driver.stream_wait, stream, "finish the stream's work", error);
}

fp4_status fp4_cuda_copy(fp4_device *device, void *to, const void *from, size_t bytes, bool to_device, void *stream,
                         fp4_error *error) {
  const fp4_cuda_state *state = fp4_cuda_state_of(device);
  const fp4_cuda_driver *driver = &state->driver;
  bool pushed = false;
  fp4_status status = fp4_cuda_enter(state, &pushed, error);
  if (status)
    return status;
  int result = (to_device ? driver->upload : driver->download)(to, from, bytes, stream);
  if (!result)
    result = driver->stream_wait(stream);
  status = fp4_cuda_check(driver, result, to_device ? "copy to the GPU" : "copy from the GPU", error);
  return fp4_cuda_leave(state, pushed, status);
}

typedef struct stopwatch {
  void *start, *stop;
} stopwatch;

static int start_stopwatch(const fp4_cuda_driver *driver, stopwatch *watch, void *stream) {
  int result = driver->event_create(&watch->start, 0);
  if (!result)
    result = driver->event_create(&watch->stop, 0);
  return result ? result : driver->event_record(watch->start, stream);
}

static int read_stopwatch(const fp4_cuda_driver *driver, const stopwatch *watch, void *stream, double *seconds) {
  float milliseconds = 0;
  int result = driver->event_record(watch->stop, stream);
  if (!result)
    result = driver->event_wait(watch->stop);
  if (!result)
    result = driver->event_elapsed(&milliseconds, watch->start, watch->stop);
  if (!result)
    *seconds = milliseconds * 1e-3;
  return result;
}

fp4_status fp4_cuda_time(fp4_device *device, fp4_status (*enqueue)(void *, fp4_error *), void *user, void *stream,
                         double *seconds, fp4_error *error) {
  const fp4_cuda_state *state = fp4_cuda_state_of(device);
  const fp4_cuda_driver *driver = &state->driver;
  bool pushed = false;
  fp4_status status = fp4_cuda_enter(state, &pushed, error);
  if (status)
    return status;
  stopwatch watch = {0};
  status = fp4_cuda_check(driver, start_stopwatch(driver, &watch, stream), "start a timer", error);
  if (!status)
    status = enqueue(user, error);
  if (!status)
    status = fp4_cuda_check(driver, read_stopwatch(driver, &watch, stream, seconds), "finish the timed work", error);
  if (watch.start)
    driver->event_destroy(watch.start);
  if (watch.stop)
    driver->event_destroy(watch.stop);
  return fp4_cuda_leave(state, pushed, status);
}
