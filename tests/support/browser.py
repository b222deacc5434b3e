"""What the board's browser tests share."""

from playwright.async_api import expect


async def click_button(scope, name):
    await scope.get_by_role("button", name=name, exact=True).click()


async def expect_status(page, status):
    await expect(page.locator("main [role=status]")).to_have_text(status)
