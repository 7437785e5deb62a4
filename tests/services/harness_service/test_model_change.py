def test_run_fails_when_its_server_reports_another_model(start_test_service, models, blocking_run_settings):
    def reply_and_change_name(body):
        models.reported_names["agent"] = "first" if len(models.requests["agent"]) == 1 else "second"
        return "No."

    models.models["agent"] = reply_and_change_name
    with start_test_service() as service:
        run = service.wait_for_end(service.submit_run(**blocking_run_settings))
    assert (run["state"], run["scored"]) == ("failed", 0)
    assert 'was "first", is now "second"' in run["message"]
