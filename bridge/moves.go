package bridge

import (
	"time"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/internal/endpoint"
)

// remapTime is the pause before the NICs are announced again. The card moves their send rings
// to the other member only in a work item (mlx5_do_bond_work in Linux), and frames may be lost.
const remapTime = time.Second

// announcement numbers the times that all NICs of a port have been due to be announced.
type announcement uint64

// moves follows the failovers of a port's bond, and other moves of which the network must be told.
type moves struct {
	// seen is the parent's count.
	seen uint64
	due  announcement
	// repeatAt is zero unless another announcement is to follow.
	repeatAt time.Time
}

// observe announces a move at once. Those that follow closely share its repetition.
func (m *moves) observe(count uint64, wake func()) {
	pending := !m.repeatAt.IsZero()
	if pending && time.Now().Before(m.repeatAt) || !pending && count == m.seen {
		return
	}
	m.due++
	m.repeatAt = time.Time{}
	if count != m.seen {
		m.seen, m.repeatAt = count, time.Now().Add(remapTime)
		time.AfterFunc(remapTime, wake)
	}
}

// followMoves tells the network of the NIC, if that is due.
func (b *Bridge) followMoves() {
	if b.announced == b.port.moves.due || b.macs.aside {
		return
	}
	b.announced = b.port.moves.due
	move := endpoint.Move{MACs: b.queues.installed.Unicast, Parent: b.port.parentLink.MAC}
	for _, upper := range b.link.uppers {
		if !upper.Hosts {
			move.Uppers = append(move.Uppers, upper.Index)
		}
	}
	if err := b.addresses.tap.Reannounce(move); err != nil {
		b.log.Warn("cannot announce the TAP after a failover", zap.Error(err))
	}
}
