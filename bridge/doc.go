// Package bridge makes virtual NICs: TAP devices fed from hardware queues of a
// ConnectX port. It runs the workers that move frames between the two, and the
// loop that keeps the card's rules and the TAP's carrier in step with what
// users do to the TAP and to the port's own interface, the parent.
//
// [Open] returns once the TAP is set up, with carrier if the port has a link.
// From then on the bridge recovers from faults by itself; [Bridge.Done] says
// what ends it. Such a bridge has a worker for each queue. The bridges of a
// [Group] share a few, which is the way to have hundreds.
//
// A worker has a thread of its own and keeps a processor while there is
// traffic, so GOMAXPROCS should be above the number of workers.
package bridge
