package card

import (
	"github.com/rdmatap/rdmatap/internal/linux/parent"
	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/netlinkwatch"
)

// ConnectX is the machine's real cards, whose parents the monitor follows.
func ConnectX(monitor *netlinkwatch.Monitor) Card { return connectX{monitor} }

type connectX struct{ monitor *netlinkwatch.Monitor }

func (connectX) Find(name string) (mlx5.Location, error)        { return mlx5.Find(name) }
func (connectX) Refresh(l mlx5.Location) (mlx5.Location, error) { return l.Refresh() }
func (connectX) Check(l mlx5.Location) error                    { return l.Check() }
func (connectX) Renamed(l mlx5.Location) bool                   { return l.Renamed() }
func (connectX) Warnings(l mlx5.Location) []string              { return l.Warnings() }
func (connectX) KeepsFCS(l mlx5.Location) (bool, error)         { return l.KeepsFCS() }
func (connectX) OutOfBuffer(l mlx5.Location) (uint64, error)    { return l.OutOfBuffer() }
func (connectX) AddressList(l mlx5.Location) mlx5.AddressList   { return l.AddressList() }

func (connectX) Probe(l mlx5.Location, c mlx5.Config) (mlx5.Features, error) { return mlx5.Probe(l, c) }
func (connectX) Open(l mlx5.Location, c mlx5.Config) (Queues, error) {
	return asQueues(mlx5.Open(l, c))
}

func (c connectX) OpenParent(l mlx5.Location, notify func()) (Parent, error) {
	netdev, err := parent.Open(c.monitor, l.Index, notify)
	if err != nil {
		return nil, err
	}
	return netdev, nil
}

type queues struct{ *mlx5.Port }

func asQueues(port *mlx5.Port, err error) (Queues, error) {
	if err != nil {
		return nil, err
	}
	return queues{port}, nil
}

func (q queues) Branch(c mlx5.Config) (Queues, error) { return asQueues(q.Port.Branch(c)) }

func (q queues) Queues() (all []Queue) {
	for _, queue := range q.Port.Queues() {
		all = append(all, queue)
	}
	return all
}
