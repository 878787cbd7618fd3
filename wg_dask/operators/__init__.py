"""Operators that users write: functions of arrays, run tile by tile within the budget."""
