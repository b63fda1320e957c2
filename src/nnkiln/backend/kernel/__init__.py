"""The kernel IR: typed functions of loops and statements, between the plan and the C."""
