// The login form.
import { call, forgetLogin, setLogin } from "./api.js";
import { html, patch } from "./dom.js";
import { field, problem } from "./widgets.js";

/** @param {(user: string | null) => void} enter @param {unknown} reason why an earlier login ended, if it did */
export function loginPage(enter, reason) {
  const user = html("input", { autocomplete: "username", autocapitalize: "none", required: true, autofocus: true });
  const password = html("input", { type: "password", autocomplete: "current-password", required: true });
  const trouble = html("div", {}, reason !== undefined && problem(reason));
  const submit = html("button", { class: "primary" }, "Log in");
  const form = html("form", { class: "card login" },
    html("h1", {}, "Log in"), field("User", user), field("Password", password), trouble, submit);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    submit.disabled = true;
    try {
      setLogin(user.value, password.value);
      enter((await call("WhoAmI", {})).user);
    } catch (error) {
      forgetLogin();
      patch(trouble, [problem(error)]);
      password.value = "";
      password.focus();
    }
    submit.disabled = false;
  });
  return [form];
}
