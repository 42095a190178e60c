package topic

import (
	"testing"
	"unsafe"
)

func TestLayoutMatchesItsDiagram(t *testing.T) {
	var h header
	var c control
	got := [...]uintptr{
		unsafe.Offsetof(h.head), unsafe.Offsetof(h.segments), uintptr(recordSize),
		unsafe.Offsetof(c.lost), unsafe.Offsetof(c.subscriberBell), unsafe.Offsetof(c.disconnected),
	}
	if want := [...]uintptr{128, 256, 32, 136, 256, 288}; got != want {
		t.Fatalf("the offsets are %v, not %v", got, want)
	}
}
