package verbs

// #include "verbs.h"
import "C"

// Event is the kind of an asynchronous event: enum ibv_event_type.
type Event int

// The events that end a queue or the device.
const (
	EventCQError     Event = C.IBV_EVENT_CQ_ERR
	EventQPFatal     Event = C.IBV_EVENT_QP_FATAL
	EventQPRequest   Event = C.IBV_EVENT_QP_REQ_ERR
	EventQPAccess    Event = C.IBV_EVENT_QP_ACCESS_ERR
	EventWQFatal     Event = C.IBV_EVENT_WQ_FATAL
	EventDeviceFatal Event = C.IBV_EVENT_DEVICE_FATAL
)

func (e Event) String() string {
	return C.GoString(C.ibv_event_type_str(C.enum_ibv_event_type(e)))
}

// EventFD is readable when [Context.NextEvent] has something to say. It is -1
// after [Context.Close].
func (c *Context) EventFD() int {
	if c.c == nil {
		return -1
	}
	return int(c.c.async_fd)
}

// NextEvent reads and acknowledges one event, without blocking. The error
// wraps EAGAIN if there is none; any other but EINTR means the device is gone.
func (c *Context) NextEvent() (Event, error) {
	event, _, err := c.NextQueueEvent()
	return event, err
}

// NextQueueEvent is [Context.NextEvent], and also says which queue has failed.
// The handle is 0 for all other events.
func (c *Context) NextQueueEvent() (Event, Handle, error) {
	const step = "read a device event"
	if c.c == nil {
		return 0, 0, errClosed(step)
	}
	var event C.enum_ibv_event_type
	var queue C.uintptr_t
	err := check(step, C.rt_next_event(c.c, &event, &queue))
	return Event(event), Handle(queue), err
}
