"""The push channel, and its providers: FCM, APNs and Web Push."""
