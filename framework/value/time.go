package value

import (
	"sync"
	"time"
)

// A time travels as its instant, its location's name, and its zone's name and offset. The standard
// library's own encodings drop the names, and the textual ones stop at the year 9999.
func (e *encoder) time(t time.Time) {
	zone, offset := t.Zone()
	e.int(t.Unix())
	e.int(int64(t.Nanosecond()))
	e.text(t.Location().String())
	e.text(zone)
	e.int(int64(offset))
}

// time gives the time its location if this host has one of that name that agrees on the zone, and
// otherwise a fixed zone.
func (d *decoder) time() time.Time {
	t := time.Unix(d.int(), d.int())
	name, zone, offset := string(d.bytes()), string(d.bytes()), int(d.int())
	t = t.In(location(name))
	if ourZone, ourOffset := t.Zone(); ourZone == zone && ourOffset == offset {
		return t
	}
	return t.In(time.FixedZone(zone, offset))
}

// locations remembers lookups, which read files. It stops growing at maxLocations.
var locations = struct {
	sync.Mutex
	byName map[string]*time.Location
}{byName: map[string]*time.Location{}}

const maxLocations = 1024

// location returns the location of that name, or UTC if there is none.
func location(name string) *time.Location {
	locations.Lock()
	defer locations.Unlock()
	if found := locations.byName[name]; found != nil {
		return found
	}
	found, err := time.LoadLocation(name)
	if err != nil {
		found = time.UTC
	}
	if len(locations.byName) < maxLocations {
		locations.byName[name] = found
	}
	return found
}
