"""Kueue with flat cohorts and its default flavorFungibility. No fair sharing, waitForPodsReady or TAS."""
