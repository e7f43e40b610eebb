"""Add "notify.integrations.django" to INSTALLED_APPS. `portal` and `dashboard` are in its `urls`."""
