package verbs

// #include "verbs.h"
import "C"

// Counter counts the frames of any number of rules, whether or not a ring has room for them.
type Counter struct {
	object[C.struct_ibv_counters]
}

// NewCounter makes a counter, which the firmware is asked for when a rule is first given it.
// If that fails, the kernel keeps the error as a pointer and crashes when the counter is destroyed
// (mlx5_ib_flow_counters_set_data in Linux). So ask [Context.MaxCounters] and [Context.TryCounter] first.
func (c *Context) NewCounter() (*Counter, error) {
	const step = "create a flow counter"
	if c.c == nil {
		return nil, errClosed(step)
	}
	counters, errno := C.ibv_create_counters(c.c, &C.struct_ibv_counters_init_attr{})
	if counters == nil {
		return nil, failed(step, errno)
	}
	counter := &Counter{object[C.struct_ibv_counters]{counters, c}}
	packets := C.struct_ibv_counter_attach_attr{counter_desc: C.IBV_COUNTER_PACKETS}
	if err := check(step, C.ibv_attach_counters_point_flow(counters, &packets, nil)); err != nil {
		_ = counter.Close() // the first error is the one to tell
		return nil, err
	}
	return counter, nil
}

// Read asks the firmware. It fails while no rule has the counter.
func (c *Counter) Read() (frames uint64, err error) {
	const step = "read a flow counter"
	if c.closed() {
		return 0, errClosed(step)
	}
	var value C.uint64_t
	err = check(step, C.ibv_read_counters(c.c, &value, 1, 0))
	return uint64(value), err
}

// Close destroys a counter that no rule has.
func (c *Counter) Close() error {
	return c.destroy("destroy a flow counter", func(c *C.struct_ibv_counters) C.int { return C.ibv_destroy_counters(c) })
}
