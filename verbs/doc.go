// Package verbs holds thin, typed cgo bindings to the parts of
// libibverbs and libmlx5 that raw Ethernet queues need. Most programs want
// [github.com/rdmatap/rdmatap/mlx5], which is built on them.
//
// [Open] gives a [Context], which makes protection domains ([PD]) and completion
// queues ([CQ]). A domain registers memory and makes the queues: a [QP] to send or
// receive, or a [WQ] to receive. [QP.NewFlow] says which frames arrive. To try a program
// without a card, start it under `mlx5sim run`, whose device is the examples' mlx5_0.
//
// Each type wraps one library object and has a Close. Objects must be closed
// before the ones they were made from. A second Close does nothing, and any other
// use after Close gives [os.ErrClosed]. The library's errors name the step and
// wrap a [syscall.Errno]; EIO and ENOLINK mean that the device is gone.
//
// The first call of [Devices] or [Open] sets RDMAV_ALLOW_DISASSOC_DESTROY in
// the environment, without which libibverbs cannot free the objects of a
// device that has been removed.
package verbs
