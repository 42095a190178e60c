package plugin

import (
	"context"
	"fmt"
	"sync"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/plugin/internal/wire"
	"github.com/gomca/gomca/params"
)

// remoteCache is the host's side of an index that lives in a plugin. It keeps
// no answers, so once the plugin is gone every call fails.
type remoteCache struct {
	process *process
	handle  uint64
}

func (o *offer) openCache(set *params.Set) (cache.Driver, error) {
	p, err := o.acquire()
	if err != nil {
		return nil, err
	}
	opened, err := call(p, wire.PluginClient.OpenCache, o.instance(set))
	if err != nil {
		o.release(p)
		return nil, err
	}
	return &remoteCache{process: p, handle: opened.GetHandle()}, nil
}

func (c *remoteCache) request(e cache.Entry) *wire.CacheRequest {
	return &wire.CacheRequest{Handle: c.handle, Entry: encodeEntry(e)}
}

func (c *remoteCache) Insert(e cache.Entry) error {
	_, err := call(c.process, wire.PluginClient.Insert, c.request(e))
	return err
}

func (c *remoteCache) Delete(e cache.Entry) (bool, error) {
	reply, err := call(c.process, wire.PluginClient.Delete, c.request(e))
	return reply.GetFound(), err
}

func (c *remoteCache) Cover(r cache.Range) (cache.Entry, bool, error) {
	reply, err := call(c.process, wire.PluginClient.Cover, c.request(cache.Entry{Range: r}))
	return decodeEntry(reply.GetEntry()), reply.GetFound(), err
}

func (c *remoteCache) Overlaps(dst []cache.Entry, r cache.Range) ([]cache.Entry, error) {
	reply, err := call(c.process, wire.PluginClient.Overlaps, c.request(cache.Entry{Range: r}))
	for _, e := range reply.GetEntries() {
		dst = append(dst, decodeEntry(e))
	}
	return dst, err
}

func (c *remoteCache) Close() error {
	defer c.process.offer.release(c.process)
	if c.process.lost.Load() {
		return nil // the index went with its process
	}
	_, err := call(c.process, wire.PluginClient.CloseCache, &wire.Cache{Handle: c.handle})
	return err
}

func encodeEntry(e cache.Entry) *wire.Entry {
	return &wire.Entry{Start: e.Range.Start, End: e.Range.End, Id: e.ID}
}

func decodeEntry(e *wire.Entry) cache.Entry {
	return cache.Entry{Range: cache.Range{Start: e.GetStart(), End: e.GetEnd()}, ID: e.GetId()}
}

// servedCache is the plugin's side of an index.
type servedCache struct {
	mu     sync.Mutex
	driver cache.Driver // nil once closed
}

func (c *servedCache) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	driver := c.driver
	if driver == nil {
		return nil
	}
	c.driver = nil
	return driver.Close()
}

func (s *server) OpenCache(_ context.Context, instance *wire.Instance) (*wire.Cache, error) {
	set, component, err := lookup(cache.Lookup, instance)
	if err != nil {
		return nil, encodeError(err)
	}
	driver, err := component.New(set)
	if err != nil {
		return nil, encodeError(err)
	}
	if driver == nil {
		return nil, errNoInstance
	}
	return &wire.Cache{Handle: s.keep(&servedCache{driver: driver})}, nil
}

// use runs f on the driver and the entry that a request names.
func (s *server) use(request *wire.CacheRequest, f func(cache.Driver, cache.Entry) error) error {
	instance, _ := s.instances.Load(request.GetHandle())
	if c, ok := instance.(*servedCache); ok {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.driver != nil {
			return encodeError(f(c.driver, decodeEntry(request.GetEntry())))
		}
	}
	return fmt.Errorf("index %d is not open", request.GetHandle())
}

func (s *server) Insert(_ context.Context, request *wire.CacheRequest) (*wire.Empty, error) {
	return &wire.Empty{}, s.use(request, cache.Driver.Insert)
}

func (s *server) Delete(_ context.Context, request *wire.CacheRequest) (*wire.CacheReply, error) {
	reply := &wire.CacheReply{}
	return reply, s.use(request, func(d cache.Driver, e cache.Entry) (err error) {
		reply.Found, err = d.Delete(e)
		return err
	})
}

func (s *server) Cover(_ context.Context, request *wire.CacheRequest) (*wire.CacheReply, error) {
	reply := &wire.CacheReply{}
	return reply, s.use(request, func(d cache.Driver, e cache.Entry) (err error) {
		e, reply.Found, err = d.Cover(e.Range)
		reply.Entry = encodeEntry(e)
		return err
	})
}

func (s *server) Overlaps(_ context.Context, request *wire.CacheRequest) (*wire.Entries, error) {
	reply := &wire.Entries{}
	return reply, s.use(request, func(d cache.Driver, e cache.Entry) error {
		entries, err := d.Overlaps(nil, e.Range)
		for _, e := range entries {
			reply.Entries = append(reply.Entries, encodeEntry(e))
		}
		return err
	})
}

func (s *server) CloseCache(_ context.Context, c *wire.Cache) (*wire.Empty, error) {
	return &wire.Empty{}, encodeError(s.close(c.GetHandle()))
}
