package queue

import (
	"slices"
	"testing"
	"testing/synctest"
)

func TestItemsArriveInOrderUntilClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New[int]()
		var got []int
		go q.Each(func(item int) { got = append(got, item) })
		synctest.Wait()
		q.Put(1)
		synctest.Wait()
		if len(got) != 1 {
			t.Error("Put did not wake the receiver")
		}
		q.Put(2)
		q.Put(3)
		q.Close()
		added := q.Put(4)
		synctest.Wait()
		if added || !slices.Equal(got, []int{1, 2, 3}) {
			t.Errorf("got %v, and Put after Close returned %v", got, added)
		}
	})
}
