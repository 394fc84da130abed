package faults

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// conduct judges each write of the manager as it passes.
type conduct struct {
	mu sync.Mutex
	// approved has the names of plans, and of their CSVs.
	approved []string
	breaches []string
	// writes counts those that are the scenario's.
	writes int
}

func (c *conduct) approve(ip *v1alpha1.InstallPlan) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.approved = append(append(c.approved, ip.Name), ip.Spec.ClusterServiceVersionNames...)
}

func (c *conduct) witness(write *call) {
	if !write.stores() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if ofScenario(write) {
		c.writes++
	}
	if breach := c.judge(write); breach != "" {
		c.breaches = append(c.breaches, write.String()+" "+breach)
	}
}

func (c *conduct) judge(write *call) string {
	switch write.Resource {
	case "widgets", "customresourcedefinitions":
		if write.Method == http.MethodDelete {
			return "deletes custom resources"
		}
	case "installplans":
		var ip v1alpha1.InstallPlan
		_ = json.Unmarshal(write.body, &ip) // What is no plan approves nothing.
		// A plan's word that it is Automatic counts for nothing: none of the scenario's is.
		goesAhead := ip.Spec.Approved || ip.Spec.Approval == v1alpha1.ApprovalAutomatic || ip.Status.StartTime != nil
		if goesAhead && !slices.Contains(c.approved, write.Name) {
			return "approves or starts a plan that nobody has approved"
		}
		return ""
	case "subscriptions", "operators", "events":
		if write.Method != http.MethodPost || write.Resource != "subscriptions" {
			return "" // They tell of what is on offer.
		}
	}
	if write.mentions("davit-bundle-") {
		return ""
	}
	for _, o := range append(slices.Clone(app), db) {
		if write.mentions(o.Name()) && !slices.Contains(c.approved, o.Name()) {
			return "is for " + o.Name() + ", which nobody has approved"
		}
	}
	return ""
}

// ofScenario leaves out what each start of the manager writes, and Events, which nothing reads back.
func ofScenario(c *call) bool {
	return c.stores() && c.Resource != "events" && (c.mentions(tenant) || c.mentions("davit-bundle-") || c.mentions("davit-migration-"))
}

func (c *conduct) report() (writes int, breaches []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.writes, slices.Clone(c.breaches)
}

func TestConductNoticesBreaches(t *testing.T) {
	const olm = "/apis/operators.coreos.com/v1alpha1/namespaces/" + tenant
	for request, breach := range map[string]bool{
		"POST " + olm + "/clusterserviceversions " + app[0].Name():                                  false,
		"POST " + olm + "/clusterserviceversions " + app[1].Name():                                  true,
		"POST " + olm + "/clusterserviceversions?dryRun=All " + app[1].Name():                       false,
		"POST " + olm + "/subscriptions " + db.Name():                                               true,
		"POST " + olm + `/installplans {"spec":{"approval":"Manual"}}`:                              false,
		"POST " + olm + `/installplans {"spec":{"approval":"Automatic","approved":true}}`:           true,
		"PATCH " + olm + `/installplans/other {"spec":{"approved":true}}`:                           true,
		"PUT " + olm + `/installplans/other/status {"status":{"startTime":"2020-01-01T00:00:00Z"}}`: true,
		"PUT " + olm + `/installplans/first/status {"status":{"startTime":"2020-01-01T00:00:00Z"}}`: false,
		"DELETE /apis/" + app[0].Group() + "/v1/namespaces/" + tenant + "/widgets {}":               true,
	} {
		var c conduct
		c.approve(&v1alpha1.InstallPlan{ObjectMeta: metav1.ObjectMeta{Name: "first"}, Spec: v1alpha1.InstallPlanSpec{ClusterServiceVersionNames: []string{app[0].Name()}}})
		parts := strings.Fields(request)
		sent := httptest.NewRequestWithContext(t.Context(), parts[0], parts[1], nil)
		info, err := paths.NewRequestInfo(sent)
		if err != nil {
			t.Fatal(err)
		}
		c.witness(&call{sent, info, []byte(parts[2])})
		if _, breaches := c.report(); len(breaches) > 0 != breach {
			t.Errorf("%s: got the breaches %q", request, breaches)
		}
	}
}
