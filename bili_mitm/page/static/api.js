// Asks the proxy. The key from `bili ui` lasts a day at most, so every tab may have it; a token stays in its own tab.

export class Locked extends Error {}
export class Unreachable extends Error {}

export const credential = () => sessionStorage.getItem("bili-token") ?? localStorage.getItem("bili-key");

async function post(path, bearer, body) {
  let response, answer;
  try {
    const headers = { Authorization: `Bearer ${bearer}`, "Content-Type": "application/json" };
    response = await fetch(`page/${path}`, { method: "POST", headers, body: JSON.stringify(body) });
    answer = await response.json();
  } catch {
    throw new Unreachable("The proxy does not answer.");
  }
  if (response.ok) return answer;
  const reason = String(answer.error?.message ?? answer.error);
  throw new (response.status === 401 ? Locked : Error)(reason.replace(/^(?!bili)./, (first) => first.toUpperCase()));
}

export async function ask(name, question = {}) {
  const bearer = credential();
  try {
    return await post(`ask/${name}`, bearer, question);
  } catch (error) {
    if (error instanceof Locked && credential() !== bearer && credential()) return ask(name, question); // a new key came
    throw error;
  }
}

export async function redeem(ticket) {
  localStorage.setItem("bili-key", (await post("key", ticket, {})).key);
  dropToken();
}

export const useToken = (token) => sessionStorage.setItem("bili-token", token);
export const dropToken = () => sessionStorage.removeItem("bili-token");
