package main

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"time"
)

const (
	// pairRounds is how many turns each of a pair of processes takes. Two processes of one
	// binary differ by more than their turns do, so pairs are many and short.
	pairRounds = 12
	// leastFigures is what a row needs before its interval means much.
	leastFigures = 10
)

// compare takes one figure after another for as long as there is time, and at least one for
// each row. The next is always for the row that is least certain.
func compare(base, checkout binary, works []work, limit time.Duration) (rows []*row, err error) {
	for _, w := range works {
		rows = append(rows, &row{work: w})
	}
	for began := time.Now(); ; {
		r := slices.MaxFunc(rows, func(a, b *row) int { return cmp.Compare(a.doubt(), b.doubt()) })
		if r.skipped != "" || len(r.ratios) != 0 && time.Since(began) >= limit {
			return rows, nil
		}
		err := r.play(base, checkout)
		if reason, ok := errors.AsType[unplayable](err); ok {
			r.skipped = string(reason)
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", r.name, err)
		}
	}
}

// play takes two pairs for one figure, since the process that starts first is a little different.
func (r *row) play(base, checkout binary) error {
	forth, err := playPair([2]binary{base, checkout}, r.work)
	if err != nil {
		return err
	}
	back, err := playPair([2]binary{checkout, base}, r.work)
	if err == nil {
		r.add(append(forth[0], back[1]...), append(forth[1], back[0]...))
	}
	return err
}

func playPair(pair [2]binary, w work) (times [2][]float64, err error) {
	var players []*player
	defer func() { err = errors.Join(err, stop(players...)) }()
	for _, b := range pair {
		p, err := start(b, w)
		if err != nil {
			return times, err
		}
		players = append(players, p)
	}
	for range pairRounds {
		for _, i := range rand.Perm(len(players)) {
			took, err := players[i].turn()
			if err != nil {
				return times, err
			}
			times[i] = append(times[i], took)
		}
	}
	return times, nil
}

func profile(b binary, w work, file string, length time.Duration) error {
	file, err := filepath.Abs(file)
	if err != nil {
		return err
	}
	p, err := start(b, w, file)
	if err != nil {
		return err
	}
	for began := time.Now(); err == nil && time.Since(began) < length; {
		_, err = p.turn()
	}
	return errors.Join(err, stop(p))
}
