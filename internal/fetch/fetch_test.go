package fetch

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source"
)

// These tests run on synctest's clock, where no real time passes.

var shop = fixture.Operator{Package: "shop", Version: "1.0.0"}

type content struct {
	source.Content
	read func(context.Context) error
}

func (c content) Bundle(ctx context.Context, _ *catalog.Bundle) (*bundle.Bundle, error) {
	return &bundle.Bundle{CSV: shop.CSV()}, c.read(ctx)
}

func TestAFailureStandsUntilARetrySucceeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		attempts := 0
		flaky := content{read: func(context.Context) error {
			if attempts++; attempts < 3 {
				return errors.New("registry down")
			}
			return nil
		}}
		f, b, woken := New(t.Context()), &catalog.Bundle{Name: shop.Name()}, make(chan struct{}, 1)
		start, failed := time.Now(), false
		for {
			result := f.Get(flaky, b, "ns", func() { woken <- struct{}{} })
			if result.Content != nil {
				break
			}
			if failed && result.Problem == nil {
				t.Error("the cause vanishes during a retry")
			}
			failed = result.Problem != nil
			<-woken
		}
		if took := time.Since(start); attempts != 3 || took != 3*minBackoff {
			t.Errorf("%d attempts in %s", attempts, took)
		}
		time.Sleep(keep + time.Second)
		f.mu.Lock()
		defer f.mu.Unlock()
		if len(f.fetches) > 0 {
			t.Error("the content stays in memory")
		}
	})
}

func TestStalledFetchesHoldUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := New(t.Context())
		for range parallel {
			f.Get(content{read: func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }}, &catalog.Bundle{}, "ns", func() {})
		}
		synctest.Wait()
		start := time.Now()
		result, err := f.Wait(t.Context(), content{read: func(context.Context) error { return nil }}, &catalog.Bundle{Name: shop.Name()})
		if err != nil || result.Content == nil || time.Since(start) > turn {
			t.Errorf("got %+v, %v after %s", result, err, time.Since(start))
		}
	})
}

func TestAnotherCSVThanTheCatalogsIsRefused(t *testing.T) {
	result, err := New(t.Context()).Wait(t.Context(), content{read: func(context.Context) error { return nil }}, &catalog.Bundle{Name: "shop.v2.0.0"})
	if err != nil || result.Problem == nil || !strings.Contains(result.Problem.Error(), shop.Name()) {
		t.Errorf("got %+v, %v", result, err)
	}
}
