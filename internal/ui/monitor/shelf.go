package monitor

import (
	"sync"
	"time"
)

// shelfLife is how long a thing is kept once nobody asks for it.
const shelfLife = time.Minute

// A shelf keeps what is costly to make, for as long as it is being watched and there is room.
type shelf[T interface{ close() }] struct {
	room  int
	mu    sync.Mutex
	slots map[string]*slot[T]
}

type slot[T interface{ close() }] struct {
	// used and expiry are under the shelf's lock.
	used   time.Time
	expiry *time.Timer

	mu         sync.Mutex
	thing      T
	made, gone bool
}

// use has act work on the thing with that key, alone. An error in making it is not kept.
func (s *shelf[T]) use(key string, build func() (T, error), act func(T) error) (err error) {
	own := s.take(key)
	own.mu.Lock()
	if own.gone {
		own.mu.Unlock()
		return s.use(key, build, act)
	}
	defer own.mu.Unlock()
	if !own.made {
		if own.thing, err = build(); err != nil {
			return err
		}
		own.made = true
	}
	return act(own.thing)
}

func (s *shelf[T]) take(key string) *slot[T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.slots == nil {
		s.slots = map[string]*slot[T]{}
	}
	if s.slots[key] == nil {
		if len(s.slots) >= s.room {
			go s.remove(s.stalest()).discard()
		}
		s.slots[key] = &slot[T]{expiry: time.AfterFunc(shelfLife, func() { s.drop(key) })}
	}
	own := s.slots[key]
	own.used = time.Now()
	own.expiry.Reset(shelfLife)
	return own
}

func (s *shelf[T]) stalest() (found string) {
	for key, own := range s.slots {
		if found == "" || own.used.Before(s.slots[found].used) {
			found = key
		}
	}
	return found
}

func (s *shelf[T]) remove(key string) *slot[T] {
	own := s.slots[key]
	if delete(s.slots, key); own != nil {
		own.expiry.Stop()
	}
	return own
}

func (s *shelf[T]) drop(key string) {
	s.mu.Lock()
	own := s.remove(key)
	s.mu.Unlock()
	own.discard()
}

func (s *shelf[T]) clear() {
	s.mu.Lock()
	all := s.slots
	s.slots = nil
	s.mu.Unlock()
	for _, own := range all {
		own.discard()
	}
}

func (own *slot[T]) discard() {
	if own == nil {
		return
	}
	own.mu.Lock()
	defer own.mu.Unlock()
	if own.gone = true; own.made {
		own.thing.close()
	}
}
