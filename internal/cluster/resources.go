package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"net/http"
	"strconv"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
)

// pageSize spares the API server. The manager holds one object at a time.
const pageSize = 250

// Resources are the objects of a CRD in one version, in all namespaces. They
// are reached by path, since a cached mapping lags behind a CRD that changes.
type Resources struct {
	Client  rest.Interface
	CRD     *apiextensionsv1.CustomResourceDefinition
	Version string
}

// All yields each object as it arrives, in the order of their keys. An error
// ends it, and is fit for a finding.
func (r Resources) All(ctx context.Context) iter.Seq2[*unstructured.Unstructured, error] {
	return func(yield func(*unstructured.Unstructured, error) bool) {
		for token, more := "", true; more; more = token != "" {
			page, err := r.Client.Get().AbsPath("/apis", r.CRD.Spec.Group, r.Version, r.CRD.Spec.Names.Plural).SetHeader("Accept", "application/json").
				Param("limit", strconv.Itoa(pageSize)).Param("continue", token).Stream(ctx)
			if err == nil {
				token, err = readList(page, func(object *unstructured.Unstructured) bool { return yield(object, nil) })
				page.Close()
			}
			if err != nil {
				yield(nil, cmp.Or(context.Cause(ctx), errors.New("listing them fails: "+Reason(err))))
				return
			}
		}
	}
}

// readList returns the token for the next page, or "" if there is none or visit has had enough.
func readList(page io.Reader, visit func(*unstructured.Unstructured) bool) (string, error) {
	decoder := json.NewDecoder(page)
	var meta metav1.ListMeta
	_, err := decoder.Token() // {
	for err == nil && decoder.More() {
		var key json.Token
		if key, err = decoder.Token(); err != nil {
			break
		}
		switch key {
		case "items":
			var stopped bool
			if stopped, err = readItems(decoder, visit); stopped {
				return "", nil
			}
		case "metadata":
			err = decoder.Decode(&meta)
		default:
			err = decoder.Decode(&json.RawMessage{})
		}
	}
	if err == nil {
		_, err = decoder.Token() // A reply that was cut short must not pass for the last page.
	}
	return meta.Continue, err
}

func readItems(decoder *json.Decoder, visit func(*unstructured.Unstructured) bool) (stopped bool, _ error) {
	if open, err := decoder.Token(); err != nil || open == nil {
		return false, err
	}
	for decoder.More() {
		object := &unstructured.Unstructured{}
		if err := decoder.Decode(object); err != nil {
			return false, err
		}
		if !visit(object) {
			return true, nil
		}
	}
	_, err := decoder.Token()
	return false, err
}

// Reason says by its status alone why a request about custom resources failed. The API
// server's own text may quote a stored object, or the reply of a webhook.
func Reason(err error) string {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered {
		return "no complete answer"
	}
	return cmp.Or(http.StatusText(int(status.ErrStatus.Code)), "an unknown status")
}
