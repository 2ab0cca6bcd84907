package selftest

import (
	"cmp"
	"errors"

	"github.com/rdmatap/rdmatap/internal/reach"
	"github.com/rdmatap/rdmatap/mlx5"
)

const checkHost = "host"

// host passes frames between the host and a second MAC. A bond has a line for each member.
func (t *Test) host() (results []Result) {
	var paths []reach.Path
	config, err := t.bestConfig()
	if err = cmp.Or(t.needOwnMAC(), err); err == nil {
		_, err = t.onPort(config, func(port *mlx5.Port) (_ string, err error) {
			if paths, err = reach.Measure(t.Location, port, max(t.patience, peerPatience)); errors.Is(err, mlx5.ErrNoPlace) {
				err = untestable(err.Error())
			}
			return "", err
		})
	}
	if err != nil {
		return []Result{check{name: checkHost}.judge("", err)}
	}
	for _, path := range paths {
		c := check{name: checkHost}
		if t.Location.Bond {
			c.name += " by " + path.Name
		}
		if path.Idle {
			path.Err = untestable("the host sends nothing this way: it has no link, or is the bond's backup")
		}
		results = append(results, c.judge("frames pass both ways between the host and a second MAC", path.Err))
	}
	return results
}
