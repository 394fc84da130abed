package main

import (
	"bufio"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/operator-framework/operator-registry/pkg/client"

	"github.com/davit/davit/internal/fixture"
)

func TestCatalogServeAnswersUntilItIsStopped(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	fixture.WriteTree(t, dir, fixture.Chain("shop", "1.0.0", "1.1.0")...)
	cmd := exec.CommandContext(t.Context(), program(t, "davit"), "catalog", "serve", dir, "--address", "127.0.0.1", "-p", "0")
	stderr, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	line, _ := bufio.NewReader(stderr).ReadString('\n')
	address, ready := strings.CutPrefix(strings.TrimSuffix(line, ".\n"), "Serving 1 package on ")
	if !ready {
		t.Fatalf("it says %q", line)
	}
	c, err := client.NewClient(address)
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	if b, err := c.GetBundleInPackageChannel(t.Context(), "shop", "stable"); err != nil || b.CsvName != "shop.v1.1.0" || len(b.Object) != 2 {
		t.Errorf("got %v, %v", b, err)
	}
	if err := cmd.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	if err := cmd.Wait(); err != nil {
		t.Errorf("it ends with %v", err)
	}
}
