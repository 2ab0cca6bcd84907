package bridge

import (
	"testing"

	"github.com/rdmatap/rdmatap/mlx5"
)

func TestAKindOfLSOThatOneNICDistrustsIsOffForAll(t *testing.T) {
	for _, one := range []mlx5.Config{{}, {NoUDPLSO: true}, {NoTunnelLSO: true}} {
		shape := sendShape([]mlx5.Config{{}, one, {}})
		if shape.NoUDPLSO != one.NoUDPLSO || shape.NoTunnelLSO != one.NoTunnelLSO {
			t.Errorf("beside a NIC with %+v, the send rings are %+v", one, shape)
		}
	}
}
