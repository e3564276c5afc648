package sdk_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func TestAProblemIsOfOneKindAtMost(t *testing.T) {
	for problem, want := range map[*sdk.Problem]error{
		{Code: sdk.CodeForbidden}:                               sdk.ErrDenied,
		{Code: sdk.CodeApprovalDenied}:                          sdk.ErrDenied,
		{Code: sdk.CodeTenantSuspended}:                         sdk.ErrDenied,
		{Code: sdk.CodeNotAssured}:                              sdk.ErrDenied,
		{Code: sdk.CodeApprovalRequired}:                        sdk.ErrApprovalRequired,
		{Code: sdk.CodeQuotaExceeded}:                           sdk.ErrQuotaExceeded,
		{Code: sdk.CodeKilled}:                                  sdk.ErrKilled,
		{Code: sdk.CodeSessionQuarantined}:                      sdk.ErrKilled,
		{Code: sdk.CodeSessionEnded, EndReason: sdk.EndKilled}:  sdk.ErrKilled,
		{Code: sdk.CodeSessionEnded, EndReason: sdk.EndDeleted}: nil,
		{Code: sdk.CodePermissionDenied}:                        nil,
	} {
		for _, kind := range []error{sdk.ErrDenied, sdk.ErrApprovalRequired, sdk.ErrQuotaExceeded, sdk.ErrKilled} {
			assert.Equal(t, errors.Is(want, kind), errors.Is(fmt.Errorf("wrapped: %w", problem), kind), "is %+v %v", *problem, kind)
		}
	}
}

func TestAnEmptyIDReachesNoOtherOperation(t *testing.T) {
	client, err := sdk.New("http://127.0.0.1:1", "key")
	require.NoError(t, err)
	for _, id := range []string{"", ".", ".."} {
		_, err := client.GetSession(t.Context(), id)
		assert.ErrorContains(t, err, "empty or only dots")
	}
}
