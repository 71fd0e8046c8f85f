package job

import "sync"

// Queue is an unbounded queue with one consumer, so that a producer never blocks.
type Queue[T any] struct {
	mutex sync.Mutex
	items []T
	ready chan struct{}
}

// NewQueue returns an empty Queue.
func NewQueue[T any]() *Queue[T] { return &Queue[T]{ready: make(chan struct{}, 1)} }

// Push appends an item.
func (q *Queue[T]) Push(item T) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.items = append(q.items, item)
	select {
	case q.ready <- struct{}{}:
	default:
	}
}

// Ready receives a value after a Push.
func (q *Queue[T]) Ready() <-chan struct{} { return q.ready }

// Drain removes and yields the items, oldest first, until the queue is empty.
func (q *Queue[T]) Drain(yield func(T) bool) {
	for {
		q.mutex.Lock()
		if len(q.items) == 0 {
			q.mutex.Unlock()
			return
		}
		var item T
		item, q.items[0], q.items = q.items[0], item, q.items[1:]
		q.mutex.Unlock()
		if !yield(item) {
			return
		}
	}
}
