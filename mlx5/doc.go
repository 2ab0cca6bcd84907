// Package mlx5 is a user-space driver for raw Ethernet on a ConnectX port that
// the kernel keeps using. It finds the port, makes hardware queues on it, has the
// card sort frames into those, and resets a queue that has failed.
//
// [Find] turns a name into a [Location], [Open] makes a [Port] there,
// [Location.Register] and [Port.Steer] say which frames it gets, and each of its
// [Queue] values sends and receives batches. [Port.Branch] adds receive queues
// with rules of their own.
//
// By default the queues are driven from Go, with no call into C for a frame. [Mode]
// has the other choice. For a network interface in place of raw frames, use
// [github.com/rdmatap/rdmatap/bridge].
//
// A program needs cgo and libibverbs to build, and CAP_NET_RAW to run. To try one
// without a card, start it under `mlx5sim run`, whose port is the example's mlx0.
package mlx5
