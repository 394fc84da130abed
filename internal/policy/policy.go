// Package policy reads the annotations that steer a Subscription. It is pure.
package policy

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
)

// DefaultDeadline is how long an upgrade may take unless the Subscription says otherwise.
const DefaultDeadline = 5 * time.Minute

// Policy is what the annotations ask for. What they leave out is nil or false.
type Policy struct {
	Version, Approve *Range
	Move             *Move
	// Rollback undoes an upgrade that has not succeeded after Deadline.
	Rollback bool
	Deadline time.Duration
	Paused   bool
	HeldAt   string
}

var readers = map[string]func(p *Policy, value string) error{
	davit.AnnotationVersion: func(p *Policy, value string) (err error) {
		p.Version, err = ParseRange(value)
		return err
	},
	davit.AnnotationApprove: func(p *Policy, value string) (err error) {
		p.Approve, err = ParseRange(value)
		return err
	},
	davit.AnnotationMove: func(p *Policy, value string) (err error) {
		p.Move, err = ParseMove(value)
		return err
	},
	davit.AnnotationRollback: func(p *Policy, value string) (err error) {
		p.Rollback, err = either(value, davit.RollbackAutomatic, davit.RollbackOff)
		return err
	},
	davit.AnnotationPaused: func(p *Policy, value string) (err error) {
		p.Paused, err = either(value, "true", "false")
		return err
	},
	davit.AnnotationHeldAt: func(p *Policy, value string) error {
		if value != davit.NothingInstalled && len(validation.IsDNS1123Subdomain(value)) > 0 {
			return errors.New("it must be the name of a CSV, or " + davit.NothingInstalled)
		}
		p.HeldAt = value
		return nil
	},
	davit.AnnotationProgressDeadline: func(p *Policy, value string) error {
		deadline, err := time.ParseDuration(value)
		if err != nil || deadline <= 0 {
			return errors.New("it must be a duration above zero, such as 90s or 10m")
		}
		p.Deadline = deadline
		return nil
	},
}

func either(value, yes, no string) (bool, error) {
	if value != yes && value != no {
		return false, errors.New(`it must be "` + yes + `" or "` + no + `"`)
	}
	return value == yes, nil
}

// Check says what is wrong with the value of one of the annotations.
func Check(key, value string) error { return readers[key](&Policy{}, strings.TrimSpace(value)) }

// Read returns the policy of a Subscription, and what is wrong with its
// annotations. A misspelt key counts: ignoring it would drop a pin in silence.
func Read(sub metav1.Object) (Policy, *finding.Finding) {
	p := Policy{Deadline: DefaultDeadline}
	ref := finding.Ref("Subscription", sub.GetNamespace(), sub.GetName())
	var faults []*finding.Finding
	for _, key := range slices.Sorted(maps.Keys(sub.GetAnnotations())) {
		value := strings.TrimSpace(sub.GetAnnotations()[key])
		switch read := readers[key]; {
		case !strings.HasPrefix(key, davit.Prefix):
		case read == nil:
			known := finding.Nearest(key, slices.Collect(maps.Keys(readers)))
			faults = append(faults, finding.New(finding.InvalidAnnotation, ref, "has the unknown annotation %s; the known ones are %s", key, finding.List(known)).
				WithRemedy("correct or remove that annotation"))
		default:
			if err := read(&p, value); err != nil {
				faults = append(faults, finding.New(finding.InvalidAnnotation, ref, "has the malformed annotation %s: %.200q: %v", key, value, err).
					WithRemedy("correct or remove that annotation"))
			}
		}
	}
	return p, finding.Join(faults)
}
