"""The profile of a whole job: where its time goes, and who waits for whom."""
