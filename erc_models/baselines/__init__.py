"""The baselines that M2ER is compared with."""
