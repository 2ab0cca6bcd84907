package bridge

import (
	"cmp"

	"github.com/rdmatap/rdmatap/mlx5"
)

// sendShape suits all the NICs that share send rings. Those are as long as any asks. They
// are driven through libibverbs, which is slower, and go without loopback only if all ask.
// A kind of LSO that one NIC distrusts is off for all, since the fault would be the card's.
func sendShape(nics []mlx5.Config) mlx5.Config {
	shape := mlx5.Config{SendOnly: true, Mode: nics[0].Mode, TxQueueSize: nics[0].TxQueueSize, NoLoopback: true}
	size := func(c mlx5.Config) int { return cmp.Or(c.TxQueueSize, mlx5.DefaultQueueSize) }
	for _, c := range nics {
		if c.Mode != mlx5.ModeVerbs {
			shape.Mode = mlx5.ModeAuto
		}
		if size(c) > size(shape) {
			shape.TxQueueSize = c.TxQueueSize
		}
		shape.NoLoopback = shape.NoLoopback && c.NoLoopback
		shape.NoUDPLSO = shape.NoUDPLSO || c.NoUDPLSO
		shape.NoTunnelLSO = shape.NoTunnelLSO || c.NoTunnelLSO
	}
	return shape
}

// multicastShape suits all the NICs that share multicast rings. Each setting that works
// around a card's fault holds for those if any NIC has it.
func multicastShape(nics []mlx5.Config, workers int) (shape mlx5.Config) {
	if workers < mlx5.DefaultQueues { // else the default, which suits a card without RSS too
		shape.Queues = workers
	}
	for _, c := range nics {
		if c.Mode == mlx5.ModeVerbs {
			shape.Mode = c.Mode
		}
		shape.NoStriding = shape.NoStriding || c.NoStriding
		shape.NoMultiSegment = shape.NoMultiSegment || c.NoMultiSegment
		shape.NoCompression = shape.NoCompression || c.NoCompression
		shape.EndPadding = shape.EndPadding || c.EndPadding
	}
	return shape
}
