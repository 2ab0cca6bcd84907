// Package rings drives the send, receive and completion rings of an mlx5 card
// over memory that it is handed. It writes the descriptors, rings the doorbells
// and sets the memory barriers, and uses neither cgo nor system calls.
//
// The queues come from [github.com/rdmatap/rdmatap/verbs], whose Direct methods give
// the memory that [NewSend] and [NewReceive] take. Most programs want
// [github.com/rdmatap/rdmatap/mlx5], which puts the two together.
//
// To send, call [Send.Post] for each frame and then [Send.Flush]; [Send.Poll] says when
// their memory is free again. To receive, call [Receive.Poll], and [Receive.Release]
// when done with the frames. A ring belongs to one goroutine at a time.
//
// Nothing that the card writes is trusted: a completion that does not fit what was
// posted gives [ErrCorrupt], never an access outside the buffers.
package rings
