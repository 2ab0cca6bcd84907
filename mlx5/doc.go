// Package mlx5 is a user-space driver for raw Ethernet on a ConnectX port that
// the kernel keeps using. It owns finding the port, its hardware queues, RSS,
// the steering rules and the resetting of a queue that has failed.
//
// [Find] turns a name into a [Location], [Open] makes a [Port] there,
// [Location.Register] and [Port.Steer] say which frames it gets, and each of its
// [Queue] values sends and receives batches. [Port.Branch] adds receive queues
// with rules of their own.
//
// In dv mode the queues are driven from Go by package
// rings; in ibv mode by one libibverbs call per batch.
package mlx5
