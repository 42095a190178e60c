package p2p

import "context"

// A Task is a request for work that another goroutine does, so that it can be waited for beside sends
// and receives. Only Finish ends it.
type Task struct{ request *request }

// NewTask returns a task, and the handle on which to wait for it.
func (ts *TagSpace) NewTask() (t Task, h Request) {
	ts.endpoint.poller.Do(func() {
		t.request = ts.newRequest(context.Background(), opTask, noRank, noTag, nil)
		h = t.request.handle()
	})
	return t, h
}

// Finish gives the task its outcome. It is called once.
func (t Task) Finish(err error) { t.request.endpoint.poller.Do(func() { t.request.finish(err) }) }
